package syntax

// DefaultProfile needs no configuration.
const DefaultProfile = "default"

// These are the uses of a key, as they appear in rules and prompts.
const (
	UseLogin    = "login"
	UseCommit   = "commit"
	UseTag      = "tag"
	UseFile     = "file"
	UseGitBlind = "git-blind"
)

// Qrexec turns any unusual character of a name into an underscore, which would make
// it another name. So names are checked before they are sent, and when they arrive.

// IsProfile reports whether s can name a profile.
func IsProfile(s string) bool {
	return len(s) <= 32 && Alphanumeric.MatchesFirst(s) && (Alphanumeric + "_-").Matches(s)
}

// IsQube reports whether s can name a qube.
func IsQube(s string) bool {
	return len(s) <= 31 && (Lower + Upper).MatchesFirst(s) && (Alphanumeric + "_.-").Matches(s)
}
