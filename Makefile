# "make help" lists the targets. Each installs what it needs, and uses sudo where it needs root.

GOLANGCI_LINT := .cache/tools/golangci-lint-v2.15.0
NFPM          := .cache/tools/nfpm-v2.48.0

# Debian or Ubuntu packages.
HOST_PACKAGES := curl ethtool fail2ban iproute2 iptables nftables nginx-light nsd openssh-client openssh-server prometheus \
                 redis-sentinel redis-server sudo tcpdump tmux tshark \
                 $(if $(shell command -v busybox),,busybox)
DNS_PACKAGES  := bind9 pdns-recursor unbound
VM_PACKAGES   := cpio debian-archive-keyring gpg kmod mmdebstrap qemu-system-arm qemu-system-x86 xz-utils
BPF_PACKAGES  := clang-16 libbpf-dev linux-libc-dev llvm-16
LINT_PACKAGES := clang-format-16 shellcheck

PKG      ?= ./...
RUN      ?= .
BENCH    ?= .
FUZZTIME ?= 20s

export CGO_ENABLED := 0

SUDO    := $(if $(filter 0,$(shell id -u)),,sudo)
# Only the test binaries run as root, so Go's caches stay the user's.
# go test takes quotes only around a whole word.
AS_ROOT := $(SUDO) env 'PATH=$(PATH):/usr/sbin:/sbin' 'XDPLIMIT_TEST_BINARY=$(CURDIR)/bin/xdplimit' \
           'XDPLIMIT_TEST_RELEASED=$$(scripts/released)'
GO_TEST := go test -count=1 -exec "$(AS_ROOT)"

C_FILES = $(shell find . -name '*.[ch]' -not -path './.*')
SCRIPTS = $(shell grep -rlE '^.(!/bin/| shellcheck )' .ci packaging scripts test/vm)

.NOTPARALLEL:
.PHONY: build demo test test-host test-vm test-package test-containers bench fuzz lint generate check-generated \
        package image clean help

build: ## Build bin/xdplimit; needs only Go
	go build -o bin/xdplimit ./cmd/xdplimit

demo: build ## Flood a throwaway server, with and without the limiter
	$(SUDO) bin/xdplimit demo

test: test-host test-vm ## Run the tests on this kernel and in VMs

test-host: build ## Run the tests on this kernel; PKG and RUN narrow them
	@scripts/install $(HOST_PACKAGES)
	$(GO_TEST) -run '$(RUN)' $(PKG)

test-vm: ## Run the kernel and device tests on Debian's kernels, in qemu
	@scripts/install $(VM_PACKAGES)
	test/vm/all

test-package: $(NFPM) ## Install, upgrade and remove the packages under systemd, in qemu
	@scripts/install $(VM_PACKAGES) e2fsprogs
	NFPM=$(NFPM) test/vm/package

test-containers: build ## Run the image under runc, and the chart on an API server; needs etcd, helm, kube-apiserver and kubectl
	@scripts/install ca-certificates iproute2 nftables runc skopeo umoci
	ARCHES=$$(go env GOHOSTARCH) DIST=.cache/test packaging/image
	$(GO_TEST) -tags containers ./test/containers

bench: build ## Run the benchmarks; BENCH narrows them
	@scripts/install $(HOST_PACKAGES)
	@scripts/install openvswitch-switch wrk
	-@scripts/install $(DNS_PACKAGES) # one benchmark asks through real resolvers
	-@scripts/install $(BPF_PACKAGES) # one benchmark compiles C; the rest do without
	$(GO_TEST) -p 1 -timeout 1h -run '^$$' -bench '$(BENCH)' $(PKG)

fuzz: ## Run each fuzzer for FUZZTIME
	scripts/fuzz '$(FUZZTIME)' '$(PKG)' -exec "$(AS_ROOT)"

lint: $(GOLANGCI_LINT) ## Check the Go, C and shell code
	@scripts/install $(LINT_PACKAGES)
	go vet -tags vm,containers ./...
	$(GOLANGCI_LINT) run
	clang-format-16 --dry-run --Werror $(C_FILES)
	shellcheck -x $(SCRIPTS)

generate: ## Compile the BPF objects and their Go bindings, which are committed
	@scripts/install $(BPF_PACKAGES)
	go generate ./...

check-generated: ## Fail if the committed BPF objects are not what the C compiles to
	@scripts/unchanged-by $(MAKE) --no-print-directory generate

package: $(NFPM) ## Put binaries, .deb and .rpm packages for amd64 and arm64 in dist/
	NFPM=$(NFPM) packaging/build

image: ## Put an OCI image for amd64 and arm64 in dist/image.tar; needs no Docker engine
	@scripts/install ca-certificates
	packaging/image

clean: ## Remove what was built
	rm -rf bin dist .cache

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' Makefile

.cache/tools/golangci-lint-%:
	GOBIN='$(CURDIR)/$(@D)' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$*
	mv $(@D)/golangci-lint $@

.cache/tools/nfpm-%:
	GOBIN='$(CURDIR)/$(@D)' go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$*
	mv $(@D)/nfpm $@
