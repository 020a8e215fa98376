package modelcall

import (
	"encoding/json"
	"slices"
)

// The names of the counts in all formats.
var (
	inputCounts = []string{
		"input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "prompt_tokens", "promptTokenCount", "toolUsePromptTokenCount",
	}
	outputCounts = []string{"output_tokens", "completion_tokens", "candidatesTokenCount", "thoughtsTokenCount"}
	totalCounts  = []string{"total_tokens", "totalTokenCount"}
)

// report is the usage in a reply.
type report map[string]json.RawMessage

// tokens are input and output.
type tokens struct{ in, out int64 }

// tally has the largest of each count, because each event of a stream repeats the total so far.
type tally struct {
	counts map[string]int64
	// turns sums the iterations that the counts cover at least in part. extra sums the others, such as a compaction.
	turns, extra tokens
}

// add reports whether r has any count.
func (t *tally) add(r report) (found bool) {
	if t.counts == nil {
		t.counts = map[string]int64{}
	}
	for _, name := range slices.Concat(inputCounts, outputCounts, totalCounts) {
		if count, reported := r[name]; reported && string(count) != "null" {
			t.counts[name], found = max(t.counts[name], number(string(count))), true
		}
	}
	var iterations []report
	_ = json.Unmarshal(r["iterations"], &iterations) // most replies have none
	var turns, extra tokens
	for _, iteration := range iterations {
		to := &extra
		if kind := string(iteration["type"]); kind == `"message"` || kind == `"fallback_message"` {
			to = &turns
		}
		count := func(name string) int64 { return number(string(iteration[name])) }
		to.in, to.out = to.in+sum(inputCounts, count), to.out+sum(outputCounts, count)
	}
	t.turns = tokens{max(t.turns.in, turns.in), max(t.turns.out, turns.out)}
	t.extra = tokens{max(t.extra.in, extra.in), max(t.extra.out, extra.out)}
	return found || len(iterations) > 0
}

// total takes for output whatever a reported total has beyond its parts.
func (t *tally) total() tokens {
	count := func(name string) int64 { return t.counts[name] }
	in := sum(inputCounts, count)
	out := max(sum(outputCounts, count), sum(totalCounts, count)-in)
	return tokens{max(in, t.turns.in) + t.extra.in, max(out, t.turns.out) + t.extra.out}
}

func sum(names []string, count func(string) int64) (total int64) {
	for _, name := range names {
		total += count(name)
	}
	return total
}
