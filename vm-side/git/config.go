package git

import (
	"fmt"
	"strings"
)

// FallbackIdentity has the settings that let a guest commit for a user who has no identity.
var FallbackIdentity = []string{"user.name", "Agent", "user.email", "agent@localhost"}

// ConfigText returns a configuration file for settings, which alternates keys and values. Later entries win.
func ConfigText(settings []string) string {
	var config strings.Builder
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	for i := 0; i+1 < len(settings); i += 2 {
		dot := strings.LastIndexByte(settings[i], '.')
		fmt.Fprintf(&config, "[%s]\n\t%s = \"%s\"\n", settings[i][:max(dot, 0)], settings[i][dot+1:], escape.Replace(settings[i+1]))
	}
	return config.String()
}
