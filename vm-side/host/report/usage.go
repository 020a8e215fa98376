package report

import (
	"fmt"
	"strings"
)

// addUsage adds the remarks about the gateway's APIs, by their kind.
func (r Report) addUsage(kinds map[string][]string) {
	if r.Usage == nil {
		return
	}
	claim := ""
	if r.Usage.Claimed {
		claim = " (the guest's claim; the gateway's log has its own count)"
	}
	for _, m := range r.Usage.Models {
		line := fmt.Sprintf("%s %s: %s, %d tokens in, %d out", m.API, m.Model, Count(int(m.Requests), "request"), m.Input, m.Output)
		if m.Unreported > 0 {
			line += fmt.Sprintf("; %d ended without a full count", m.Unreported)
		}
		kinds["model"] = append(kinds["model"], line+claim)
	}
	if len(r.Usage.Tools) > 0 {
		kinds["tools"] = []string{fmt.Sprintf("the provider was asked to act outside the allow-list (%s); provider_tools can limit that", strings.Join(r.Usage.Tools, ", "))}
	}
	kinds["refused"] = r.Usage.Refused
}
