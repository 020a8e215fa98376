// Package usage describes what a run has asked of the gateway's APIs.
package usage

import (
	"slices"
	"sync"

	"qubicle/internal/untrusted"
)

// Model counts the calls of one model. It is public, as qubicle show --json prints it.
type Model struct {
	API      string `json:"api"`
	Model    string `json:"model"`
	Requests int64  `json:"requests"`
	// Input includes cached tokens, and Output includes reasoning.
	Input  int64 `json:"input_tokens"`
	Output int64 `json:"output_tokens"`
	// Unreported counts the requests whose replies did not say, to the end, what they used.
	Unreported int64 `json:"unreported,omitempty"`
}

// Report is the usage of one request, or the sum of many.
type Report struct {
	Models []Model `json:"models,omitempty"`
	// Tools has the provider's own tools that forwarded requests asked for, as "API: TOOL".
	Tools []string `json:"provider_tools,omitempty"`
	// Refused has the reasons why requests were refused.
	Refused []string `json:"refused,omitempty"`
}

// These keep a Report within a few KiB, whatever a guest sends.
const (
	maxModels = 16
	maxLines  = 8
	maxLine   = 300
	maxName   = 60
	maxCount  = 1 << 50
)

// Add adds another report, and makes its text safe to show.
func (r *Report) Add(untrustedOther Report) {
	for _, m := range untrustedOther.Models {
		key := Model{API: clean(m.API, maxName), Model: clean(m.Model, maxName)}
		find := func() int {
			return slices.IndexFunc(r.Models, func(known Model) bool { return known.API == key.API && known.Model == key.Model })
		}
		if find() < 0 && len(r.Models) >= maxModels {
			key = Model{API: "other", Model: "models"}
		}
		if find() < 0 {
			r.Models = append(r.Models, key)
		}
		sum := &r.Models[find()]
		for total, n := range map[*int64]int64{&sum.Requests: m.Requests, &sum.Input: m.Input, &sum.Output: m.Output, &sum.Unreported: m.Unreported} {
			*total = min(*total+min(max(n, 0), maxCount), maxCount)
		}
	}
	r.Tools, r.Refused = addLines(r.Tools, untrustedOther.Tools), addLines(r.Refused, untrustedOther.Refused)
}

func clean(untrustedText string, limit int) string {
	return untrusted.Clip(untrusted.Line(untrusted.Clip(untrustedText, limit)), limit)
}

func addLines(lines, untrustedMore []string) []string {
	for _, untrustedLine := range untrustedMore {
		if line := clean(untrustedLine, maxLine); len(lines) < maxLines && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines
}

// Total is a Report to which several goroutines add. The zero value is ready.
type Total struct {
	mu  sync.Mutex
	sum Report
}

// Add is Report.Add.
func (t *Total) Add(untrustedReport Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sum.Add(untrustedReport)
}

// Sum returns a copy of the total.
func (t *Total) Sum() Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	return Report{slices.Clone(t.sum.Models), slices.Clone(t.sum.Tools), slices.Clone(t.sum.Refused)}
}
