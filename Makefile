# Each target fetches the pinned programs that it needs. See docs/development.md.

TOOL := tests/testbed/tool.sh
VENV := tests/testbed/venv.sh
PYTHON = $(shell git ls-files '*.py')
GO = $(shell git ls-files '*.go')
CONTROL_PLANE := etcd kube-apiserver kube-controller-manager kubectl
# Tests of a real cluster mostly wait, so more of them than cores can run at once.
TEST_THREADS ?= 8
FUZZ_SECONDS ?= 300
PACKAGES := --package loopguard --package loopguard-core
# The tests that run the binary. They take the one that `make demo` has built.
TEST_CLUSTER := cargo test --locked --profile dev --test cluster
TEST_BINARY := $(TEST_CLUSTER) --test binary

# The image that the files of `make dist` install, and where those files will be served.
IMAGE ?= loopguard
RELEASE_URL ?= file://$(CURDIR)/target/artifacts
# The binary in images, and the one in archives. Name prebuilt ones, or a quicker profile.
PROFILE ?= dist
BINARY ?= target/shipped/loopguard
ARCHIVE_BINARY ?= $(if $(STATIC),target/portable/loopguard,$(BINARY))
# The last release, from which `make node-test` upgrades.
RELEASED := 2bc171c
RELEASED_BINARY ?= target/$(RELEASED)/loopguard
WITH_RELEASED = RELEASED_BINARY=$(abspath $(RELEASED_BINARY)) RELEASED_SOURCE=$(CURDIR)/target/$(RELEASED)/source
STATIC := $(if $(filter Linux,$(shell uname -s)),-- -C target-feature=+crt-static)
LINUX := $(shell uname -m)-unknown-linux-gnu

.PHONY: help demo check test lint deny soak neighbours packaging node-test archive archive-test dist bench fuzz
.PHONY: test-binary test-library node-tools target/shipped/loopguard target/portable/loopguard

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' $(MAKEFILE_LIST) | awk -F '|' '{ printf "  %-12s %s\n", $$1, $$2 }'

demo: ## Stop a real controller fight on a real API server, on loopback
	@$(TOOL) $(CONTROL_PLANE) >/dev/null
	cargo build --locked --bin loopguard --example demo
	@cargo run --locked --quiet --example demo

check: ## Run the core's tests and the snapshots. Needs no Kubernetes
	cargo test --locked --profile dev $(PACKAGES) --lib -- --skip sim:: --skip block::tests::verdicts
	cargo test --locked --profile dev $(PACKAGES) --lib sim::tests::pages
	cargo test --locked --profile dev --test binary -- scan:: layout::

test: ## Run all tests but those of the targets below, against a real control plane
	@$(TOOL) $(CONTROL_PLANE) kube-apiserver=1.23.6 helm prometheus promtool go faketime >/dev/null
	@$(VENV) neighbours >/dev/null
	$(TEST_BINARY) --no-run
	@$(MAKE) --no-print-directory --keep-going --jobs=2 test-binary test-library

# With many API servers on few cores, Go's idle threads would spin away the others' time.
test-binary:
	GOMAXPROCS=1 $(TEST_BINARY) --no-fail-fast -- --test-threads $(TEST_THREADS)

# The library's tests only compute, so they take whatever CPU those that keep real time leave idle.
# They start a moment later, since a cargo that builds keeps another from starting its tests.
test-library:
	sleep 3; nice -n 19 cargo test --locked $(PACKAGES) --lib >target/library.log 2>&1; \
	  status=$$?; cat target/library.log; exit $$status

lint: ## Check formatting, clippy, shell scripts, Python, Go, the style sheet and the workflow
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck=$$($(TOOL) shellcheck) && "$$shellcheck" .ci/run $$(git ls-files '*.sh')
	bin=$$($(VENV) linters) && "$$bin/ruff" check --no-cache $(PYTHON) && "$$bin/ruff" format --no-cache --check $(PYTHON)
	bin=$$($(VENV) linters) && libraries=$$($(VENV) neighbours) && "$$bin/mypy" --strict --cache-dir target/mypy \
	  --untyped-calls-exclude kubernetes --python-executable "$$libraries/python" $(PYTHON)
	go=$$($(TOOL) go) && "$$go" vet $(GO) && test -z "$$("$${go}fmt" -l $(GO))"
	biome=$$($(TOOL) biome) && "$$biome" lint --error-on-warnings $$(git ls-files '*.css')
	shellcheck=$$($(TOOL) shellcheck) && actionlint=$$($(TOOL) actionlint) && "$$actionlint" -shellcheck "$$shellcheck"

deny: ## Check the dependencies' licences and sources
	deny=$$($(TOOL) cargo-deny) && "$$deny" --locked check licenses sources bans

soak: ## Run the tests that take many minutes
	@$(TOOL) $(CONTROL_PLANE) >/dev/null
	SIM_SEEDS=1 cargo test --locked --lib sim::
	$(TEST_CLUSTER) -- soak:: rate_limit:: watch::a_fight_over_600 --ignored --nocapture --test-threads 1

neighbours: ## Run Patroni, kopf, helm and others beside the guard. Needs Linux, and a conda client
	@$(TOOL) $(CONTROL_PLANE) helm tofu postgres traefik >/dev/null
	@$(VENV) neighbours >/dev/null
	GOMAXPROCS=1 $(TEST_CLUSTER) -- neighbours:: watch::kopf:: --include-ignored --nocapture --test-threads 3

packaging: ## Run the image and the installed crate against a real fight. Needs buildah, and root
	@$(TOOL) $(CONTROL_PLANE) >/dev/null
	$(TEST_CLUSTER) packaging:: -- --ignored --nocapture --test-threads 1

# Says what is missing before anything is built.
node-tools:
	@tests/testbed/isolate.sh
	@$(TOOL) $(CONTROL_PLANE) kube-scheduler kube-proxy kubelet helm >/dev/null

node-test: node-tools target/$(RELEASED)/source $(RELEASED_BINARY) $(BINARY) ## Install, upgrade and remove it under a real kubelet. Needs Linux, and root
	rm -rf target/node
	NODE_BINARY=$(abspath $(BINARY)) NODE_LOGS=$(CURDIR)/target/node $(WITH_RELEASED) \
	  $(TEST_CLUSTER) --config "target.'cfg(unix)'.runner='tests/testbed/isolate.sh'" \
	  node:: -- --ignored --nocapture

archive: $(ARCHIVE_BINARY) ## Pack this platform's binary into target/artifacts
	release/archive.sh $(ARCHIVE_BINARY) target/artifacts

archive-test: $(ARCHIVE_BINARY) ## Run that binary on CentOS 7's C library. Needs Linux, and a conda client
	@$(TOOL) $(CONTROL_PLANE) helm ldd >/dev/null
	ARCHIVE_BINARY=$(abspath $(ARCHIVE_BINARY)) $(TEST_CLUSTER) archive:: -- --ignored

dist: archive ## Add the chart and install.yaml for IMAGE, a krew manifest and checksums
	release/assemble.sh target/artifacts '$(IMAGE)' '$(RELEASE_URL)'

target/shipped/loopguard:
	cargo rustc --profile $(PROFILE) --locked --bin loopguard $(STATIC)
	mkdir -p $(@D) && cp target/$(patsubst dev,debug,$(PROFILE))/loopguard $@

# To look a name up, a static glibc loads the modules of the machine's own glibc, and can crash in
# them. An image has none. So only archives link dynamically, against the oldest that Rust supports.
target/portable/loopguard:
	bin=$$($(VENV) linker) && PATH=$$bin:$$PATH \
	  cargo zigbuild --profile $(PROFILE) --locked --bin loopguard --target $(LINUX).2.17
	mkdir -p $(@D) && cp target/$(LINUX)/$(patsubst dev,debug,$(PROFILE))/loopguard $@

target/$(RELEASED)/source:
	mkdir -p $@.part && git archive --output=$@.tar $(RELEASED) && tar -xf $@.tar -C $@.part
	rm $@.tar && mv $@.part $@

# It shares the target directory, so that the dependencies are built once.
target/$(RELEASED)/loopguard: | target/$(RELEASED)/source
	cd $(@D)/source && cargo rustc --locked --target-dir $(CURDIR)/target --bin loopguard $(STATIC)
	cp target/debug/loopguard $@

bench: ## Measure speed and memory. Needs Linux, jq, pip and 7 GB of disk
	@$(TOOL) $(CONTROL_PLANE) opa >/dev/null
	cargo bench --locked --bench serve --bench scan --bench watch

fuzz: ## Fuzz each parser for FUZZ_SECONDS. Needs a C++ compiler
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/tests/fuzz/instrument.sh cargo build --locked -p fuzz --examples --features libfuzzer-sys
	for target in review annotation differ audit; do \
	  mkdir -p target/fuzz/$$target && FUZZ_TARGET=$$target target/debug/examples/fuzz -max_total_time=$(FUZZ_SECONDS) \
	    -timeout=10 -artifact_prefix=tests/fuzz/seeds/$$target/ target/fuzz/$$target tests/fuzz/seeds/$$target || exit; \
	done
