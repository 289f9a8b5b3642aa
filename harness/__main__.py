"""The `harness` command, and `python -m harness`."""

import signal


def main() -> None:
    # Until the imports are done there is nothing to tidy up, and a traceback would only alarm.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    from harness.cli import app

    signal.signal(signal.SIGINT, handler)
    app.main()


if __name__ == "__main__":
    main()
