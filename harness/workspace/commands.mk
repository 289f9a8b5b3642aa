# Each target forwards to the `harness` command of the same name.

define HELP
make COMMAND [SETTING=VALUE...] runs `harness COMMAND`; ARGS=--help lists its flags.

  new      start the next version of a file      check    say whether files are right
  list     show every version                    watch    check at each save
  note     say what a version tries              run      make one call, for prints and pdb
  diff     compare two versions                  bench    check, time and name a winner
  restore  get back bytes that were checked      profile  show what bounds a kernel, on a GPU
  import   copy in files from elsewhere          inspect  show what a kernel compiles to
  submit   upload a file, or the fastest         tune     search a file's tiles
  status   show the rank and the quota           report   write a page of all results
  pull     fetch your earlier uploads            boards   list the server's boards
  doctor   show what is installed                $(MORE_TARGETS)

  VARIANT=   a name, several names, or one path      ON=    emulator, gpu, ssh:HOST, modal, remote
  CASE=      a case's sizes, as 1024 or 64x64x32     GPU=   one of the board's, such as H100
  BOARD=     another board, kept in boards/          TASKS= a reference-kernels checkout, for BOARD
  MODE=      test, benchmark, leaderboard, profile   VIA=   http or cli
  DRY_RUN=1  say what would be done                  WAIT=1 wait out a rate limit
  TEXT=      the note, for `note` and `new`          FROM=  what `new` copies or `import` reads
  ARGS=      any other flags
endef

# As typed: Make would expand a `$` in a file's name or a note. The shell gets them as variables.
override VARIANT := $(value VARIANT)
override CASE := $(value CASE)
override FROM := $(value FROM)
override TEXT := $(value TEXT)
override TASKS := $(value TASKS)
export VARIANT CASE FROM TEXT ON GPU MODE VIA BOARD TASKS

# Make ignores a mistyped setting, and finds a stray word only after the targets before it have
# run. So `make submit DRYRUN=1` or `make submit mine` would spend the ranked run.
SETTINGS := VARIANT CASE BOARD TASKS ON GPU MODE VIA DRY_RUN WAIT TEXT FROM ARGS PYTHON BIN HARNESS
ENVIRONMENT := HARNESS_% POPCORN_% PIP_% CUDA_% HIP_% TORCH_% TRITON_% %PATH %HOME NO_COLOR TMPDIR
typed = $(foreach name,$(.VARIABLES),$(if $(filter command,$(origin $(name))),$(name)))
mistyped = $(addsuffix =,$(filter-out $(SETTINGS) $(ENVIRONMENT),$(typed)))
stray = $(filter-out help $(COMMANDS) $(MORE_TARGETS),$(MAKECMDGOALS))
# A target of the user's own, or an outer make, may have settings that are not ours.
is_typed_goal = $(and $(filter $@,$(MAKECMDGOALS)),$(filter 0,$(MAKELEVEL)))
refuse_typos = $(if $(is_typed_goal),$(foreach word,$(mistyped) $(stray),$(error \
	$(word) is not understood, so nothing was run. A file is named by VARIANT=; see `make help`)))

command = $(refuse_typos)$(HARNESS) $${BOARD:+--board "$$BOARD" $${TASKS:+--tasks "$$TASKS"}}
switch = $(if $(filter-out 0 no false,$($1)),$2)
gpu = $${GPU:+--gpu "$$GPU"}
on = $${ON:+--on "$$ON"} $(gpu)
# For the commands that take a machine and no place.
machine = $(if $(filter auto emulator gpu remote,$(ON)),--on local,$${ON:+--on "$$ON"})
# A command that writes and has no dry run gets the flag too, and so refuses to start.
dry = $(call switch,DRY_RUN,--dry-run)
sending = $(dry) $(call switch,WAIT,--wait)
# Each of these adds to the shell's arguments. A path stays one argument even with spaces in it,
# and so does a case such as `n=8 causal=True`. Anything else is a list.
add_names = if [ -e "$$$1" ]; then set -- "$$@" "$$$1"; else set -- "$$@" $$$1; fi;
add_cases = case "$$CASE" in *=*) set -- "$$@" --case "$$CASE";; \
	*) for each in $$CASE; do set -- "$$@" --case "$$each"; done;; esac;
# The command, its flags, and what to add to the variants.
forward = @set -f; $(call add_names,VARIANT) $3 exec $(command) $1 "$$@" $2 $(ARGS)

COMMANDS := new import restore run watch diff note list check bench profile tune inspect report
COMMANDS += submit status boards pull doctor
.PHONY: help $(COMMANDS)

help:
	@: $(info $(HELP))

check bench:
	$(call forward,$@,$(on) $(sending),$(add_cases))

watch:
	$(call forward,check,--watch $(on),$(add_cases))

run profile:
	$(call forward,$@,$(on),$(add_cases))

inspect:
	$(call forward,$@,$(gpu),$(add_cases))

tune:
	$(call forward,$@,$(on) $(sending))

submit:
	$(call forward,$@,$${MODE:+--mode "$$MODE"} $${VIA:+--via "$$VIA"} $(machine) $(gpu) $(sending))

new:
	$(call forward,$@,$${FROM:+--from "$$FROM"} $${TEXT:+--note "$$TEXT"} $(dry))

import:
	$(call forward,$@,$(dry),$(call add_names,FROM))

restore:
	$(call forward,$@,$(dry))

diff:
	$(call forward,$@)

note:
	$(call forward,$@,$(dry)) -- $${TEXT:+"$$TEXT"}

list:
	$(call forward,$@,$(gpu))

status:
	@$(command) $@ $(gpu) $(call switch,WAIT,--wait) $(ARGS)

pull:
	@$(command) $@ $(dry) $(ARGS)

report:
	@$(command) $@ $(gpu) $(ARGS)

doctor:
	@$(command) $@ $(machine) $(ARGS)

boards:
	@$(command) $@ $(ARGS)
