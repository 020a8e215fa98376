PREFIX ?= /usr/local
# qrexec looks for services in /etc and /usr/local/etc, and never in /usr/etc.
SYSCONFDIR ?= $(if $(filter /usr,$(PREFIX)),/etc,$(PREFIX)/etc)
GO ?= go

PROGRAMS := ./vm-side/qubicle ./split-ssh/qubicle-vault ./dom0/qubicle-dom0
# Installed apart from go.mod, so that its dependencies never become ours.
LINTER_VERSION := v2.15.0
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/qubicle-tools
LINTER := $(TOOLS)/golangci-lint-$(LINTER_VERSION)/golangci-lint

DEST := $(DESTDIR)$(PREFIX)

.PHONY: build install demo test test-agents lint bench clean

build:
	CGO_ENABLED=0 $(GO) build -trimpath -buildvcs=false -ldflags='-s -w -buildid=' -o bin/ $(PROGRAMS)

# After "make build", "sudo make install" needs no Go.
bin/qubicle:
	$(MAKE) build

install: $(if $(shell command -v $(GO)),build,bin/qubicle)
	install -D -m 755 -t '$(DEST)/bin' bin/*
	ln -sf qubicle '$(DEST)/bin/qubicle-ssh-keygen'
	ln -sf qubicle '$(DEST)/bin/qubicle-gpg'
	install -D -m 755 -t '$(DESTDIR)$(SYSCONFDIR)/qubes-rpc' qrexec-services/qubes-rpc/*
	install -d '$(DEST)/share/bash-completion/completions' '$(DEST)/share/zsh/site-functions' '$(DEST)/share/fish/vendor_completions.d'
	bin/qubicle completion bash >'$(DEST)/share/bash-completion/completions/qubicle'
	bin/qubicle completion zsh >'$(DEST)/share/zsh/site-functions/_qubicle'
	bin/qubicle completion fish >'$(DEST)/share/fish/vendor_completions.d/qubicle.fish'

demo:
	@scripts/setup run
	@$(MAKE) --no-print-directory build
	@scripts/demo

test:
	@scripts/setup test
	$(GO) test -race -count=1 -timeout 45m ./...

# Outside the checkout, and where the tests' user can read them.
AGENTS ?= /var/tmp/qubicle-agents-$(shell id -u)

test-agents:
	@scripts/setup test
	@scripts/setup agents
	@scripts/install-agents '$(AGENTS)'
	QUBICLE_AGENTS='$(AGENTS)' $(GO) test -tags agents -count=1 -timeout 20m -run TestAgents ./test

$(LINTER):
	GOBIN='$(@D)' $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINTER_VERSION)

lint: $(LINTER)
	@scripts/setup lint
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	$(GO) vet -tags agents ./...
	$(LINTER) run
	shellcheck .ci/run scripts/* qrexec-services/qubes-rpc/* systemd/*.sh

bench:
	@scripts/setup test
	$(GO) test -run '^$$' -bench . -benchtime 1x -timeout 45m ./test

clean:
	rm -rf bin dist
