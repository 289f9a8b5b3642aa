"""A stand-in for `popcorn submit --no-tui`, with the real CLI's output and exit codes."""

import argparse
import base64
import http
import json
import os
import shlex
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path


def install(folder):
    folder.mkdir(parents=True, exist_ok=True)
    script = shlex.join([sys.executable, "-P", __file__])
    for name in ("popcorn-cli", "popcorn"):
        (folder / name).write_text(f'#!/bin/sh\nexec {script} "$@"\n')
        (folder / name).chmod(0o755)
    return folder


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["submit"])
    parser.add_argument("--no-tui", action="store_true", required=True)
    for flag in ("--leaderboard", "--gpu", "--mode"):
        parser.add_argument(flag, required=True)
    parser.add_argument("path", type=Path)
    options = parser.parse_args()
    log(f"Submitting to leaderboard: {options.leaderboard}\nGPU: {options.gpu}")
    log(f"Mode: {options.mode}\nFile: {options.path}\n\nWaiting for results...")
    path = f"/{options.leaderboard.lower()}/{options.gpu}/{options.mode.lower()}"
    if options.mode == "profile":
        profile(call(path, options.path))
    else:
        poll(json.loads(call(f"/submission{path}", options.path))["details"]["id"])


def poll(number):
    log(f"Submission {number} accepted. Waiting for results...")
    while True:
        detail = json.loads(call(f"/user/submissions/{number}"))
        status = detail["job"]["status"]
        log(f"Submission {number} status: {status} (0s)")
        if status in ("failed", "timed_out", "hacked"):
            fail(f"Submission {number} {status}: {detail['job']['error']}")
        if detail["done"]:
            break
        time.sleep(0.05)
    runs = [{key: value for key, value in run.items() if key != "result"} for run in detail["runs"]]
    print()
    for run in runs:
        if run["score"]:
            run["score"], side = float(run["score"]), "secret" if run["secret"] else "public"
            print(f"Geomean score ({side}) on {run['runner']}: {run['score']} s")
    summary = {
        "done": True,
        "file_name": detail["file_name"],
        "runs": runs,
        "submission_id": number,
    }
    print(json.dumps({**summary, "leaderboard": detail["leaderboard_name"]}, indent=2))


def profile(reply):
    event = json.loads(reply.strip().rpartition("\ndata: ")[2])
    if event["status"] == "error":
        code = f" (Status Code: {event['status_code']})" if "status_code" in event else ""
        fail(f"Server processing error: {event['detail']}{code}")
    for name, run in event["results"][0]["runs"].items():
        path = Path(f"profile_20260101_000000_result0_{name.replace('.', '_')}.zip")
        path.write_bytes(base64.b64decode(run["profile"]["trace"]))
    print("\n" + ",".join(map(json.dumps, event["reports"])))


def call(path, file=None):
    headers = {"X-Popcorn-Cli-Id": (Path.home() / ".popcorn.yaml").read_text().split()[1]}
    body = None
    if file:
        headers["Content-Type"] = "multipart/form-data; boundary=fake-cli"
        head = f'--fake-cli\r\nContent-Disposition: form-data; name="file"; filename="{file.name}"'
        body = head.encode() + b"\r\n\r\n" + file.read_bytes() + b"\r\n--fake-cli--\r\n"
    request = urllib.request.Request(os.environ["POPCORN_API_URL"] + path, body, headers)
    try:
        with urllib.request.urlopen(request) as response:
            return response.read().decode()
    except urllib.error.HTTPError as refusal:
        text = refusal.read().decode()
        detail = json.loads(text)["detail"] if text.startswith("{") else text
        reason = http.HTTPStatus(refusal.code).phrase
        fail(f"Server returned status {refusal.code} {reason}: {detail}")
    except OSError:
        fail("error sending request")


def log(line):
    print(line, file=sys.stderr, flush=True)


def fail(text):
    sys.exit(f"Application error: {text}")


if __name__ == "__main__":
    main()
