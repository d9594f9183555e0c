# Tools are built outside the checkout, where the lab keeps its own.
KEELET_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/keelet
export KEELET_CACHE

GOLANGCI_VERSION := v2.15.0
GOLANGCI ?= $(KEELET_CACHE)/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint

# The agent that the lab runs (keelet, kubelet or an absolute path; for conformance also
# both), and a pattern that picks tests. E2E, GUEST, CONFORMANCE, DIFFER, BENCH and SOAK
# hold further flags for their targets.
AGENT ?= keelet
RUN ?= .
# The part of the conformance specs to run: quick, standard, resize, all, csi, dra or wide.
SUITE ?= standard
# How long each fuzz target runs. FUZZ holds further flags for go test.
FUZZTIME ?= 1m

MODULE := github.com/keelet/keelet
LAB := CGO_ENABLED=0 go -C test run ./cmd/lab

.PHONY: build dist dist-check test provider release-check release-fixtures tidy lint sim mutants fuzz e2e secrets-store guest conformance differ demo bench bench-oci bench-hollow soak

build:
	CGO_ENABLED=0 go build -o bin/keelet ./cmd/keelet

dist:
	packaging/dist amd64 arm64

dist-check: dist
	packaging/check

test:
	go test -race ./...
	go -C examples/backend test -race ./...

# This module's dependencies take minutes to compile, so it is checked apart, in the
# one build that e2e needs too. Its logic is in internal/app/providernode, which test covers.
provider: export CGO_ENABLED = 0
provider: $(GOLANGCI)
	go -C provider test -vet=off ./...
	cd provider && $(GOLANGCI) run ./...

# apidiff against the last release, and `go get` of provider. Both reuse that target's build.
release-check:
	CGO_ENABLED=0 go -C test test -vet=off -count 1 -timeout 0 ./release

# Records the API and the files of the commit in test/release/commit. It needs the lab.
release-fixtures:
	CGO_ENABLED=0 go -C test test -count 1 -timeout 0 ./release -run TestAPI -record
	CGO_ENABLED=0 go -C test test -count 1 -timeout 60m ./e2e -run TestWriteFixturesOfTheRelease -v -release-fixtures

# `go mod tidy` ignores go.work, so provider is given the root module while it runs.
tidy:
	for module in . test examples/backend; do go -C $$module mod tidy || exit; done
	go -C provider mod edit -require=$(MODULE)@v0.0.0 -replace=$(MODULE)=..
	go -C provider mod tidy; status=$$?; \
		go -C provider mod edit -droprequire=$(MODULE) -dropreplace=$(MODULE) && exit $$status

lint: export CGO_ENABLED = 0
# With a lazier collector the compiler trades memory for time.
lint: export GOGC ?= 400
lint: $(GOLANGCI)
	go vet -tags e2e ./...
	GOOS=darwin go vet ./...
	$(GOLANGCI) run ./...
	go -C test vet ./...
	cd test && $(GOLANGCI) run ./...
	cd examples/backend && $(GOLANGCI) run ./...
	@# This package only imports upstream's specs. To analyse its types is to analyse Kubernetes.
	cd test/tools/kubernetes && $(GOLANGCI) fmt --diff ./...
	cd test/tools/csi && $(GOLANGCI) run ./...
	cd test/tools/secretsstore && $(GOLANGCI) run ./...

$(GOLANGCI):
	GOBIN=$(@D) CGO_ENABLED=0 go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

sim:
	go test ./internal/testing/sim -run TestSchedules -timeout 0 -schedules 1000000
	go test ./internal/core/volumes -run TestSchedules -timeout 0 -schedules 200000
	go test ./internal/core/claims -run TestSchedules -timeout 0 -schedules 200000
	go test ./internal/core/workloads -run TestSchedules -timeout 0 -schedules 10000
	go test ./internal/core/providersync -run TestSchedules -timeout 0 -schedules 100000

mutants:
	test/mutants/run

fuzz:
	test/fuzz '$(RUN)' -fuzztime $(FUZZTIME) $(FUZZ)

e2e:
	CGO_ENABLED=0 go -C test test ./bench ./conformance ./differ ./soak
	CGO_ENABLED=0 go -C test test ./e2e -v -count 1 -timeout 60m -parallel 8 -run '$(RUN)' -agent $(AGENT) $(E2E)

# The driver takes too long to build for .ci/run.
secrets-store:
	$(MAKE) e2e RUN=SecretsStore E2E='-secrets-store $(E2E)'

# Under emulation this is too slow for .ci/run.
guest:
	CGO_ENABLED=0 go -C test test ./guest -v -count 1 -timeout 90m -run 'TestGuest/($(RUN))' -agent $(AGENT) $(GUEST)

conformance:
	$(LAB) conformance -agent $(AGENT) -suite $(SUITE) $(CONFORMANCE)

differ:
	$(LAB) differ -agent $(AGENT) $(DIFFER)

demo:
	$(LAB) demo -agent $(AGENT)

bench:
	$(LAB) bench $(BENCH)
	$(if $(BENCH),,$(MAKE) bench-oci)
	$(if $(BENCH),,$(LAB) hollow)

# Without podman on the PATH, or its path in PODMAN, the comparison with it is left out.
PODMAN ?= $(shell command -v podman)
comma := ,
bench-oci:
	$(LAB) bench -runtime oci -idle-pods 110 -measures pod,burst,idle$(if $(PODMAN),$(comma)run$(comma)application -podman $(PODMAN)) $(BENCH)

bench-hollow:
	$(LAB) hollow $(BENCH)

soak:
	$(LAB) soak $(SOAK)
