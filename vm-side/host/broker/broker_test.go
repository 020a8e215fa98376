package broker

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/vm-side/git/gittest"
)

func TestAGatewayCannotForgeAnotherRunsRecord(t *testing.T) {
	var line string
	log := audit.Log{Write: func(written []byte) error {
		line = string(written)
		return nil
	}}.With("run", "ours")
	gittest.Must(t, record(log, []byte("{\"time\":\"then\",\"run\":\"other\",\n\"event\":\"close\",\"sent\":12345678901234567,\"host\":\"a\\nb\"}\n{}")))
	if _, got, _ := strings.Cut(line, `Z",`); got != `"event":"close","run":"ours","sent":12345678901234567,"host":"a\nb"}`+"\n" {
		t.Errorf("got %s", line)
	}
	gittest.WantError(t, record(log, []byte(`["event"]`)), "no JSON object")
	gittest.WantError(t, record(log, []byte(`{"event":`)), "EOF")
}

func TestTheGatewayGetsOnlyTheKeysThatItUses(t *testing.T) {
	for _, name := range []string{"ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "OPENAI_API_KEY", "GEMINI_API_KEY", "GITHUB_TOKEN"} {
		t.Setenv(name, "exported")
	}
	settings := config.Gateway{API: map[string]config.API{"openai": {KeyFile: "/key"}}}
	env := slices.DeleteFunc(gatewayEnv(settings, []string{"anthropic", "openai"}), func(entry string) bool { return !strings.HasSuffix(entry, "=exported") })
	if got := fmt.Sprint(slices.Sorted(slices.Values(env))); got != "[ANTHROPIC_API_KEY=exported ANTHROPIC_BASE_URL=exported]" {
		t.Errorf("got %s", got)
	}
}

func TestAGuestHasOneCallAndOneThatWaits(t *testing.T) {
	var c calls
	inside, release := make(chan bool, 2), make(chan struct{})
	serve := func() {
		inside <- true
		<-release
	}
	go c.serve(t.Context(), serve)
	<-inside
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	waited := make(chan bool)
	go func() { waited <- c.serve(ended, serve) }()
	for c.open.Load() < 2 {
		runtime.Gosched()
	}
	if c.serve(t.Context(), serve) {
		t.Error("a third call was admitted")
	}
	close(release)
	if !<-waited || !c.close() || c.serve(t.Context(), serve) {
		t.Error("the second call was refused, or one was served after the end")
	}
}

func TestOnlyWellFormedDestinationsAreReported(t *testing.T) {
	if got := fmt.Sprint(CheckDenied([]string{"Example.COM.:443", "\x1b[2J:80", "a b:1", "example.org"})); got != "[example.com:443]" {
		t.Errorf("got %s", got)
	}
	if text := DescribeDenied("api.openai.com:443", "p"); strings.Contains(text, "allow =") {
		t.Errorf("it offers to allow a provider's host: %s", text)
	}
}
