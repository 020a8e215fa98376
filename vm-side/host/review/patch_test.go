package review

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
)

func FuzzParseStats(f *testing.F) {
	raw := ":100644 100644 " + strings.Repeat(strings.Repeat("1", 40)+" ", 2)
	f.Add(raw + "M\x00:odd\x001\t2\t:odd")
	f.Add(raw + "R90\x00a\x00b\x00-\t-\t\x00a\x00b")
	f.Add(raw + "R90\x00a")
	f.Fuzz(func(t *testing.T, output string) {
		records := strings.Split(output, "\x00")
		stats, err := parseStats(records)
		used := 0
		for _, stat := range stats {
			used += 3
			if stat.Status == "renamed" {
				used += 3
			}
			if stat.Insertions < 0 || stat.Deletions < 0 || stat.Binary && stat.Insertions+stat.Deletions > 0 {
				t.Errorf("impossible counts: %+v", stat)
			}
		}
		if err == nil && used != len(records) {
			t.Errorf("%d records gave %+v", len(records), stats)
		}
	})
}

// FuzzBinaryHunks checks that the lines of a text file pass unchanged, whatever they hold.
func FuzzBinaryHunks(f *testing.F) {
	f.Add("Binary files a and b differ\nindex 1..2")
	f.Add(strings.Repeat("x", 127) + "Binary files a and b differ")
	f.Fuzz(func(t *testing.T, content string) {
		hunk := "index a..b 100644\n+" + strings.ReplaceAll(content, "\n", "\n+") + "\nindex old..new 100644\n"
		var out strings.Builder
		err := addBinaryHunks(&out, bufio.NewReaderSize(strings.NewReader(hunk+"Binary files x and y differ\n"), 128), func(w *bufio.Writer, id string) error {
			_, err := fmt.Fprintln(w, id)
			return err
		})
		if want := hunk + "GIT binary patch\nnew\nold\n"; err != nil || out.String() != want {
			t.Errorf("got %q, %v", out.String(), err)
		}
	})
}
