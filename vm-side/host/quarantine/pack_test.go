package quarantine

import (
	"bufio"
	"bytes"
	"io"
	"strings"
	"testing"

	"qubicle/vm-side/git"
)

func realPack(t testing.TB) []byte {
	store, err := git.CreateStore(t.Context(), t.TempDir(), git.SHA1)
	if err != nil {
		t.Fatal(err)
	}
	id, err := store.Filter(strings.Repeat("content ", 100), "hash-object", "-w", "--stdin")
	if err != nil {
		t.Fatal(err)
	}
	var pack bytes.Buffer
	if err := store.Run(strings.NewReader(id+"\n"), &pack, "pack-objects", "--stdout", "--compression=9", "--no-reuse-object"); err != nil {
		t.Fatal(err)
	}
	return pack.Bytes()
}

func TestTheBudgetIsExact(t *testing.T) {
	pack := realPack(t)
	for allowed, want := range map[budget]string{{1, 800}: "", {1, 799}: "past max_size", {0, 800}: "max_files allows 0"} {
		err := copyPack(io.Discard, bufio.NewReader(bytes.NewReader(pack)), git.SHA1, allowed)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", allowed, err, want)
		}
	}
}

func FuzzCopyPack(f *testing.F) {
	f.Add(append(realPack(f), "the next pack"...))
	f.Add([]byte("PACK\x00\x00\x00\x02\x00\x00\x00\x01\xbf\xff\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var copied bytes.Buffer
		r := bufio.NewReader(bytes.NewReader(data))
		if copyPack(&copied, r, git.SHA1, budget{10, 1000}) != nil {
			return
		}
		if rest, _ := io.ReadAll(r); !bytes.Equal(append(copied.Bytes(), rest...), data) {
			t.Errorf("bytes were lost or changed in %q", data)
		}
	})
}
