PREFIX ?= /usr/local
# qrexec looks for services in /etc and /usr/local/etc, and never in /usr/etc.
SYSCONFDIR ?= $(if $(filter /usr,$(PREFIX)),/etc,$(PREFIX)/etc)
SALTDIR ?= $(if $(filter /usr,$(PREFIX)),/srv/salt,$(PREFIX)/share/qubicle/salt)
GO ?= go

PROGRAMS := ./vm-side/qubicle ./vm-side/qubicle-guest ./qrexec-services/qubicle-gateway ./split-ssh/qubicle-vault ./dom0/qubicle-dom0
# Installed apart from go.mod, so that its dependencies never become ours.
LINTER_VERSION := v2.15.0
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/qubicle-tools
LINTER := $(TOOLS)/golangci-lint-$(LINTER_VERSION)/golangci-lint

DEST := $(DESTDIR)$(PREFIX)
ETC := $(DESTDIR)$(SYSCONFDIR)
PYTHON_FILES = $(shell find . -name '*.py' -not -path './vendor/*')

.PHONY: build install install-qubicle install-gateway install-vault install-dom0 packages image
.PHONY: demo test test-vm test-engines test-agents test-packages test-template lint bench fuzz clean

build:
	CGO_ENABLED=0 $(GO) build -trimpath -buildvcs=false -ldflags='-s -w -buildid=' -o bin/ $(PROGRAMS)
	GO='$(GO)' scripts/licenses bin $(PROGRAMS)

# After "make build", "sudo make install" needs no Go.
bin/qubicle:
	$(MAKE) build

install: $(if $(shell command -v $(GO)),build,bin/qubicle)
	@$(MAKE) --no-print-directory install-qubicle install-gateway install-vault install-dom0

services = install -D -m 755 -t '$(ETC)/qubes-rpc' $(addprefix qrexec-services/qubes-rpc/qubicle.,$1)

define units
install -D -m 644 -t '$(DEST)/lib/systemd/$1' $(addprefix systemd/,$2)
cd '$(DEST)/lib/systemd/$1' && sed -i 's|=/usr/bin/qubicle|=$(PREFIX)/bin/qubicle|' $2
endef

define program
install -D -m 755 -t '$(DEST)/bin' bin/$1
install -D -m 644 -t '$(DEST)/share/doc/$1' LICENSE
install -m 644 bin/$1.licenses '$(DEST)/share/doc/$1/LICENSE.dependencies'
scripts/install-help bin/$1 '$(DEST)/share'
endef

# The four packages are these four targets.
install-qubicle:
	$(call program,qubicle)
	$(call program,qubicle-guest)
	for link in qubicle-ssh-keygen qubicle-gpg qubicle-shell; do \
		ln -sf qubicle '$(DEST)/bin/'$$link && ln -sf qubicle.1.gz '$(DEST)/share/man/man1/'$$link.1.gz || exit; \
	done
	install -m 644 kubernetes/qubicle.yaml '$(DEST)/share/doc/qubicle/kubernetes.yaml'
	$(call services,Run)
	$(call units,user,qubicle-ssh-agent.service)
	install -d '$(DEST)/lib/systemd/user/default.target.wants'
	ln -sf ../qubicle-ssh-agent.service '$(DEST)/lib/systemd/user/default.target.wants/'
	install -D -m 644 -t '$(ETC)/profile.d' systemd/qubicle-ssh-agent.sh

install-gateway:
	$(call program,qubicle-gateway)
	$(call services,Gateway)

install-vault:
	$(call program,qubicle-vault)
	$(call services,Sign SshAgent)
	install -D -m 644 -t '$(ETC)/qubes/rpc-config' qrexec-services/rpc-config/*

install-dom0:
	$(call program,qubicle-dom0)
	$(call services,Approve)
	$(call units,system,qubicle-reap.service qubicle-reap.timer)
	install -D -m 644 -t '$(ETC)/qubes/policy.d' policy/31-qubicle-profiles.policy policy/32-qubicle.policy
	find salt/qubicle -type f ! -name '.*' ! -name '*~' ! -name '*.pyc' -printf '%P\0' | \
		xargs -0 -I{} install -D -m 644 salt/qubicle/{} '$(DESTDIR)$(SALTDIR)/qubicle/{}'
	install -m 644 -t '$(DEST)/share/doc/qubicle-dom0' salt/pillar.example.sls
	install -m 755 scripts/self-test '$(DEST)/bin/qubicle-self-test'
	ln -sf qubicle-dom0.1.gz '$(DEST)/share/man/man1/qubicle-self-test.1.gz'

packages:
	@scripts/setup packages
	scripts/packages dist

# The guest's image for Kubernetes. NPM names agents, as in NPM=@openai/codex.
ENGINE ?= podman
IMAGE ?= localhost/qubicle-guest
BASE ?= node:22-slim
PACKAGES ?= ca-certificates curl git git-lfs gnupg openssh-client

image: $(if $(shell command -v $(GO)),build,bin/qubicle)
	$(ENGINE) build $(BUILD_FLAGS) --tag '$(IMAGE)' --file kubernetes/Containerfile \
		--build-arg 'BASE=$(BASE)' --build-arg 'PACKAGES=$(PACKAGES)' --build-arg 'NPM=$(NPM)' bin

demo:
	@scripts/setup run
	@$(MAKE) --no-print-directory build
	@scripts/demo

# The race detector makes the programs three times slower. These packages mostly run one
# command after another, and so do without it.
SEQUENTIAL := /test/(apply|compat|containers|dom0|environment|exec|history|layers|personal)$$

# The programs are built once for all packages. Emulation takes a whole
# processor, so the VM tests run after the others. BESIDE_VM names further
# targets to make on a second processor in the meantime.
test:
	@scripts/setup test
	@built=$$(mktemp -d) && trap 'rm -rf "$$built"' EXIT && trap 'exit 130' INT TERM && \
	GO='$(GO)' test/harness/build-programs "$$built" -race && export QUBICLE_TEST_PROGRAMS="$$built" && { \
		$(GO) test -race -count=1 -timeout 30m $$($(GO) list ./... | grep -vE '/test/vm$$|$(SEQUENTIAL)'); status=$$?; \
		GO='$(GO)' test/harness/build-programs "$$built" && \
		$(GO) test -count=1 -timeout 30m $$($(GO) list ./... | grep -E '$(SEQUENTIAL)') || status=1; \
		$(MAKE) --no-print-directory --jobs 2 --keep-going --output-sync test-vm $(BESIDE_VM) && exit $$status; \
	}

test-vm:
	@scripts/setup test
	$(GO) test -count=1 -timeout 30m ./test/vm

# Docker, gVisor, Kubernetes, gh and package managers, which need more than a distribution's packages.
test-engines:
	@scripts/setup test
	@scripts/setup engines
	$(GO) test -tags engines -race -count=1 -timeout 30m ./test/kubernetes ./test/registries
	$(GO) test -tags engines -race -count=1 -timeout 30m -run '^TestEngine' ./test/containers ./test/vm

# Outside the checkout, and where the tests' user can read them.
AGENTS ?= /var/tmp/qubicle-agents-$(shell id -u)

test-agents:
	@scripts/setup test
	@scripts/setup agents
	@scripts/install-agents '$(AGENTS)'
	QUBICLE_AGENTS='$(AGENTS)' $(GO) test -tags agents -count=1 -timeout 20m ./test/agents

test-packages:
	@scripts/setup test
	@scripts/setup test-packages
	GO='$(GO)' scripts/test-packages

# TEMPLATE_AGENTS names agents to install from npm and to start, as in TEMPLATE_AGENTS='claude pi'.
test-template: packages
	@scripts/setup test
	@scripts/setup template
	$(if $(filter 0,$(shell id -u)),,sudo) scripts/test-template dist $(TEMPLATE_AGENTS)

$(LINTER):
	GOBIN='$(@D)' $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINTER_VERSION)

lint: $(LINTER)
	@scripts/setup lint
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	$(GO) vet -tags agents,engines,packages,qubes ./...
	$(LINTER) run --build-tags agents,engines,packages,qubes
	shellcheck .ci/run scripts/* qrexec-services/qubes-rpc/* systemd/*.sh test/harness/build-programs test/compat/testdata/generate test/upstream/qrexec-client-vm test/template/root/usr/local/bin/*
	flake8 --max-line-length 120 $(PYTHON_FILES)
	mypy --strict --ignore-missing-imports --cache-dir /dev/null $(PYTHON_FILES)

bench:
	@scripts/setup test
	@scripts/setup agents
	@scripts/setup engines
	@scripts/setup bench
	@scripts/install-agents '$(AGENTS)'
	QUBICLE_AGENTS='$(AGENTS)' $(GO) test -tags engines -run '^$$' -bench . -benchtime 1x -p 1 -timeout 45m ./test/...

FUZZTIME ?= 3m

fuzz:
	@grep -rE --include='*_test.go' -o '^func Fuzz[A-Za-z]+' . | sed 's|/[^/]*:func | |' | while read -r package target; do \
		$(GO) test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1s "$$package" || exit; \
	done

clean:
	rm -rf bin dist
