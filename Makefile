# Each target fetches the pinned programs that it needs. See docs/development.md.

TOOL := tests/testbed/tool.sh
CONTROL_PLANE := etcd kube-apiserver kube-controller-manager kubectl
# Tests of a real cluster mostly wait, so more of them than cores can run at once.
TEST_THREADS ?= 4
FUZZ_SECONDS ?= 300

.PHONY: help demo test lint deny soak packaging bench fuzz

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' $(MAKEFILE_LIST) | awk -F '|' '{ printf "  %-12s %s\n", $$1, $$2 }'

demo: ## Stop a real controller fight on a real API server, on loopback
	@$(TOOL) $(CONTROL_PLANE) >/dev/null
	cargo build --locked --bin loopguard --example demo
	@cargo run --locked --quiet --example demo

test: ## Run every test, those against a real control plane included
	@$(TOOL) $(CONTROL_PLANE) kube-apiserver=1.23.6 helm prometheus promtool >/dev/null
	cargo test --locked --no-fail-fast -- --test-threads $(TEST_THREADS)

lint: ## Check formatting, clippy and shell scripts
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck=$$($(TOOL) shellcheck) && "$$shellcheck" .ci/run $$(git ls-files '*.sh')

deny: ## Check the dependencies' licences and sources
	deny=$$($(TOOL) cargo-deny) && "$$deny" --locked check licenses sources bans

soak: ## Run the tests that take many minutes
	@$(TOOL) $(CONTROL_PLANE) >/dev/null
	SIM_SEEDS=1 cargo test --locked --lib sim::
	cargo test --locked --test cluster soak:: -- --ignored --nocapture --test-threads 1

packaging: ## Run the image and the installed crate against a real fight. Needs buildah, and root
	@$(TOOL) $(CONTROL_PLANE) >/dev/null
	cargo test --locked --test cluster packaging:: -- --ignored --nocapture --test-threads 1

bench: ## Measure speed and memory. Needs Linux, jq, pip and 7 GB of disk
	@$(TOOL) $(CONTROL_PLANE) opa >/dev/null
	cargo bench --locked --bench serve --bench scan

fuzz: ## Fuzz each parser for FUZZ_SECONDS. Needs a C++ compiler
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/tests/fuzz/instrument.sh cargo build --locked -p fuzz --examples --features libfuzzer-sys
	for target in review annotation differ audit; do \
	  mkdir -p target/fuzz/$$target && FUZZ_TARGET=$$target target/debug/examples/fuzz -max_total_time=$(FUZZ_SECONDS) \
	    -timeout=10 -artifact_prefix=tests/fuzz/seeds/$$target/ target/fuzz/$$target tests/fuzz/seeds/$$target || exit; \
	done
