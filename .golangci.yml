version: "2"
run:
  build-tags: [agents]
linters:
  default: standard
  enable: [bodyclose, errorlint, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam]
  settings:
    errcheck:
      # A buffered writer keeps its first error for Flush.
      exclude-functions: ["(*bufio.Writer).WriteString"]
    errorlint:
      # A cut link wraps io.EOF, so only the bare value means a clean end.
      comparison: false
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
