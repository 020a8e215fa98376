package devcontainer

import (
	"slices"
	"strings"
	"testing"

	"qubicle/qrexec-services/runproto"
)

func TestAReplyBeyondTheLimitsIsRefused(t *testing.T) {
	db := runproto.Sidecar{Name: "db"}
	for want, reply := range map[string]Config{
		`cannot be at "/etc"`:               {Settings: runproto.Devcontainer{Folder: "/etc"}},
		`cannot be at "/.qubicle/lib"`:      {Settings: runproto.Devcontainer{Folder: "/.qubicle/lib"}},
		`"a:b" cannot be a name`:            {Settings: runproto.Devcontainer{Hosts: []string{"a:b"}}},
		"more than 16 other services":       {Services: slices.Repeat([]Service{{Sidecar: db}}, maxServices+1)},
		`"a b" cannot name a service`:       {Services: []Service{{Sidecar: runproto.Sidecar{Name: "a b"}}}},
		"has more than 200 features":        {Image: Image{Inputs: make([]string, 2*MaxInputs+1)}},
		"or a path of more than 1024 bytes": {Services: []Service{{db, Image{Inputs: []string{strings.Repeat("a", MaxPattern+1)}}}}},
	} {
		if _, err := check(reply); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestNoticesAreFewAndEscaped(t *testing.T) {
	c, err := check(Config{Notices: slices.Repeat([]string{"skipped \x1b[2J\n"}, 1000)})
	if err != nil || len(c.Notices) != 2*maxServices || strings.ContainsAny(c.Notices[0], "\x1b\n") {
		t.Errorf("got %q, %v", c.Notices, err)
	}
}
