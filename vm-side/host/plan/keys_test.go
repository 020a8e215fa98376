package plan

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAKeyIsKnownHoweverItsFileWasSaved(t *testing.T) {
	const key = "dummy-0123456789"
	file := filepath.Join(t.TempDir(), "key")
	for _, saved := range []string{key + "\r\n", "\ufeff" + key, "# for work\n" + key + "\n", "\u00a0" + key + "\x1a"} {
		if err := os.WriteFile(file, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if keys := findKeys([]string{file}); !keys.areIn("OTHER="+key) || keys.areIn("OTHER=for work") {
			t.Errorf("the key in a file with %q is not recognised", saved)
		}
	}
}
