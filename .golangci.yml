version: "2"

run:
  # In .ci/run it waits for the processor, and for its other runs.
  allow-serial-runners: true
  build-tags: [e2e]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gochecknoinits
    - gochecksumtype
    - gocritic
    - godox
    - intrange
    - makezero
    - mirror
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - sloglint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    # A new action, effect, input, order or state must fail every switch that does not name it,
    # so a default arm excuses nothing. A switch that picks out a few members on purpose says
    # so in a nolint comment.
    gochecksumtype:
      default-signifies-exhaustive: false
    exhaustive:
      default-signifies-exhaustive: false
      # Kubernetes' and gRPC's enumerations are open: a switch handles the members it knows.
      ignore-types: '^(k8s\.io|google\.golang\.org)/'
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: redefines-builtin-id
        - name: superfluous-else
        - name: time-equal
        - name: unreachable-code
        - name: var-declaration
        - name: var-naming
    sloglint:
      no-global: all
  exclusions:
    presets: [std-error-handling]
    rules:
      # A test names its containers, flags and ports where it uses them, even if all tests agree.
      - path: test/e2e/
        linters: [unparam]
        text: always receives

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
