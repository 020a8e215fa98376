package propose

import (
	"slices"
	"strings"
	"testing"

	"qubicle/internal/xdg"
	"qubicle/vm-side/git/gittest"
)

func TestAFileOfSourcesIsOfferedAndNeverTaken(t *testing.T) {
	outside := t.TempDir()
	for _, c := range []struct {
		file, content string
		// brings is in the profile once the file is accepted, and is empty if the file is not offered.
		brings string
	}{
		{".cargo/config.toml", "[source.mine]\ndirectory = \"crates\"\n", `borrow = ["...", "~/crates"]`},
		{".cargo/config.toml", "\ufeff[source.mine]\r\nlocal-registry='" + outside + "' # mine\r\n", `read_only = ["...", "` + outside + `"]`},
		{".cargo/config.toml", "[source.mine]\nregistry = 'sparse+https://mine.example/'\n", `upstream = ["https://mine.example"]`},
		{".cargo/config.toml", "[alias]\nb = \"build\"\n# directory = \"crates\"\n", ""},
		{".m2/settings.xml", "<mirror><url>https://mine.example/</url></mirror>", `"https://mine.example"`},
	} {
		t.Setenv("CONTENT", c.content)
		p := proposeFor(t, "a", `mkdir ~/.cargo ~/.m2 ~/crates; touch Cargo.toml pom.xml; printf %s "$CONTENT" >~/`+c.file)
		name := "~/" + c.file
		if text := p.Text(); len(slices.Concat(p.Copy, p.Borrow, p.ReadOnly)) > 0 || strings.Contains(text, `# "`+name+`" says where`) != (c.brings != "") {
			t.Errorf("for %q, the proposal is\n%s", c.content, text)
		}
		if c.brings == "" {
			continue
		}
		gittest.WantError(t, p.AcceptCopy(outside), "is not in the home folder")
		gittest.Must(t, p.AcceptCopy(xdg.Expand(name))) // as a shell passes it
		if text := p.Text(); !strings.Contains(text, `copy = ["...", "`+name+`"]`) || !strings.Contains(text, c.brings) || strings.Contains(text, "says where") {
			t.Errorf("with %q accepted, the proposal is\n%s", c.content, text)
		}
	}
}
