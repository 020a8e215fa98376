package git

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

var someID = strings.Repeat("1a", 20)

// FuzzRecords checks that whatever a parser accepts is well-formed, and that no
// path changes on its way through one.
func FuzzRecords(f *testing.F) {
	f.Add("100644 blob " + someID + "      12\ta b")
	f.Add("100644 blob " + someID + "     BAD\ta")
	f.Add("160000 " + someID + " 0\tsub\tdir")
	f.Add(":100644 100755 " + someID + " " + someID + " R100")
	f.Add(someID + " blob -1\n")
	f.Fuzz(func(t *testing.T, text string) {
		wellFormed := func(e Entry) bool {
			return isMode(string(e.Mode)) && isID(e.ID) && strings.HasSuffix(text, "\t"+e.Path)
		}
		if e, size, err := parseTreeEntry(text); err == nil && (!wellFormed(e) || size < 0) {
			t.Errorf("ls-tree: %+v, %d", e, size)
		}
		if e, err := ParseIndexEntry(text); err == nil && !wellFormed(e) {
			t.Errorf("ls-files: %+v", e)
		}
		if c, _, err := ParseRawChange(text); err == nil && (!isID(c.OldID) || !isID(c.NewID) || !isMode(string(c.NewMode))) {
			t.Errorf("diff-tree: %+v", c)
		}
		if size, err := parseBlobHeader(text, someID); err == nil && (size < 0 || !strings.HasPrefix(text, someID+" blob ")) {
			t.Errorf("cat-file: %d", size)
		}
		if text == "" {
			return
		}
		want := Entry{text, File, someID}
		fromTree, size, _ := parseTreeEntry(fmt.Sprintf("%s blob %s %7d\t%s", File, someID, 5, text))
		fromIndex, _ := ParseIndexEntry(fmt.Sprintf("%s %s 0\t%s", File, someID, text))
		if fromTree != want || fromIndex != want || size != 5 {
			t.Errorf("got %+v and %+v", fromTree, fromIndex)
		}
	})
}

func FuzzWarnings(f *testing.F) {
	f.Add("it's: locked/", uint8(3))
	f.Add("a': b/", uint8(0))
	f.Fuzz(func(t *testing.T, folder string, pieceSize uint8) {
		var got []string
		p := &warningParser{unreadable: func(name string) { got = append(got, name) }}
		stderr := "hint: other\nwarning: could not open directory '" + folder + "': Permission denied\n"
		for piece := range slices.Chunk([]byte(stderr), int(pieceSize)+1) {
			_, _ = p.Write(piece)
		}
		plain := folder != "" && !strings.Contains(folder, "\n") && len(stderr) < maxRecord
		if slices.Contains(got, "") || plain && !slices.Equal(got, []string{folder}) {
			t.Errorf("got %q", got)
		}
	})
}
