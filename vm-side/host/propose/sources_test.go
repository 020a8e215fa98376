package propose

import (
	"strings"
	"testing"
)

func TestAFileOfSourcesIsSentOnlyIfItCanHoldNoSecret(t *testing.T) {
	const sources = "[source.crates-io]\nreplace-with = \"mine\"\n[source.mine]\ndirectory = \"crates\"\n"
	const cargo, copied = ".cargo/config.toml", `copy = ["...", "~/.cargo/config.toml"]`
	for _, c := range []struct {
		file, content   string
		isSent, isNoted bool
	}{
		{cargo, sources, true, false},
		{cargo, "\ufeff" + strings.ReplaceAll(sources, "\n", "\r\n"), true, false},
		{cargo, "[source.mine]\nregistry = \"sparse+https://mine.example/\"\n", true, false},
		{cargo, sources + "[registry]\ntoken = \"secret\"\n", false, true},
		{cargo, sources + "token = \"secret\"\n", false, true},
		{cargo, sources + "# secret\n", false, true},
		{cargo, "[source.mine]\nregistry = \"https://user:secret@mine.example/\"\n", false, true},
		{cargo, "[source.mine]\nregistry = \"https://user:secret\\u0040mine.example/\"\n", false, true},
		{cargo, "[alias]\nb = \"build\"\n", false, false},
		{".m2/settings.xml", "<mirror><url>https://mine.example/</url></mirror>", false, true},
	} {
		t.Setenv("CONTENT", c.content)
		p := proposeFor(t, "a", `mkdir ~/.cargo ~/.m2 ~/crates; touch Cargo.toml pom.xml; printf %s "$CONTENT" >~/`+c.file)
		text, notes := p.Text(), strings.Join(p.Notes, "\n")
		if strings.Contains(text, copied) != c.isSent || strings.Contains(notes, "~/"+c.file+" says where") != c.isNoted ||
			strings.Contains(text, `"~/crates"`) != strings.Contains(c.content, "directory") {
			t.Errorf("for %q, the proposal is\n%s\n%s", c.content, text, notes)
		}
	}
}
