package probe

import (
	"slices"
	"strings"
	"testing"

	"qubicle/internal/config"
	"qubicle/vm-side/git/gittest"
)

func TestWhichVectorsALayerMayLeaveOpen(t *testing.T) {
	for layer, want := range map[string]string{
		Exec:         "write-workspace share-kernel",
		"sandbox":    "write-workspace share-kernel",
		"vm":         "write-workspace",
		"root":       "write-workspace risky-system-calls share-kernel",
		"vm-root":    "write-workspace risky-system-calls see-host-devices",
		"kubernetes": "write-workspace see-host-devices share-kernel",
		None:         strings.Join(Vectors, " "),
	} {
		open := slices.DeleteFunc(slices.Clone(Vectors), func(vector string) bool { return !slices.Contains(promised(layer, vector), Open) })
		if got := strings.Join(open, " "); got != want || !slices.Contains(Layers(), layer) {
			t.Errorf("%s, of %v: got %q, want %q", layer, Layers(), got, want)
		}
	}
}

func TestASuggestedProxyIsValidAndHasNoPassword(t *testing.T) {
	t.Setenv("NO_PROXY", "localhost, .corp.example,127.0.0.1,not/a/host")
	for _, address := range []string{"proxy.example:3128", "http://user:secret@secret@proxy.example:3128/"} {
		lines := suggestProxy(address)
		c, err := config.Parse("config.toml", []byte("[profile.default.gateway]\n"+lines))
		gittest.Must(t, err)
		profile, err := c.Profile("default")
		gittest.Must(t, err)
		if profile.Gateway.UpstreamProxy != "http://proxy.example:3128" || strings.Contains(lines, "secret") || !strings.HasSuffix(lines, `direct = ["*.corp.example"]`) {
			t.Errorf("%s: got\n%s", address, lines)
		}
	}
}
