package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/host/store"
)

func TestLongOutputKeepsBothEndsAndIsEscaped(t *testing.T) {
	var e ends
	fmt.Fprint(&e, "first\x1b[2J", strings.Repeat("x", 3*kept))
	fmt.Fprint(&e, "last")
	got := e.String()
	if !strings.HasPrefix(got, "first") || !strings.HasSuffix(got, "xlast") || strings.Contains(got, "\x1b") || !strings.Contains(got, fmt.Sprintf("[%d bytes left out]", kept+13)) {
		t.Errorf("got %.20q, %d bytes in all", got, len(got))
	}
}

func TestAnAgentReachesOnlyTheRunsOfItsProfile(t *testing.T) {
	s := Server{Root: gittest.Isolate(t), Profile: "ours"}
	tool := onRun(s, func(_ context.Context, run *store.Run, _ runInput, _ *streams) error {
		return failure.WithStatus(3, errors.New(run.Name))
	})
	for name, record := range map[string]store.Record{
		"mine": {Project: exact.String(s.Root), Profile: "ours"}, "wider": {Project: exact.String(s.Root), Profile: "other"}, "away": {Project: "/other", Profile: "ours"},
	} {
		record.Name = name
		run, err := store.Create(record)
		gittest.Must(t, err)
		gittest.Must(t, run.Finish(store.Finished, 0))
		_, got, err := tool(t.Context(), nil, runInput{name})
		if name != "mine" {
			gittest.WantError(t, err, "this project has no run")
		} else if got != (outcome{Status: 3, Stderr: "qubicle: mine\n"}) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}
