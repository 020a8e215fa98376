package project

import (
	"archive/tar"
	"bytes"
	"os"
	"testing"

	"qubicle/qrexec-services/runproto"
)

func FuzzUntarWritesOnlyItsFolder(f *testing.F) {
	for _, headers := range [][]tar.Header{
		{{Name: "d/f", Typeflag: tar.TypeReg}},
		{{Name: "../f", Typeflag: tar.TypeReg}},
		{{Name: "l", Typeflag: tar.TypeSymlink, Linkname: ".."}, {Name: "l/f", Typeflag: tar.TypeReg}},
	} {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		for _, header := range headers {
			if err := w.WriteHeader(&header); err != nil {
				f.Fatal(err)
			}
		}
		w.Close()
		f.Add(archive.Bytes())
	}
	f.Fuzz(func(t *testing.T, archive []byte) {
		dir := t.TempDir()
		_ = Untar(bytes.NewReader(archive), dir+"/project", runproto.Limits{Size: 1 << 20, Files: 100})
		if entries, _ := os.ReadDir(dir); len(entries) != 1 {
			t.Errorf("it wrote %v", entries)
		}
	})
}
