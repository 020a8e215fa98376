package container

import (
	"archive/tar"
	"bytes"
	"fmt"
	"strings"
	"testing"

	"qubicle/qrexec-services/runproto"
)

func TestTheFilterLeavesNoWayToOurPrograms(t *testing.T) {
	filter := Filter{MountPoints: []string{"/home/me/app"}, Limits: runproto.Limits{Size: 100, Files: 8}}
	// A name ends in / for a folder, @ for a symbolic link, = for a hard link, | for a device, and + for a large file.
	for entries, want := range map[string]string{
		"etc/ etc/passwd bin@ usr/ usr/sh=":            "etc etc/passwd bin usr usr/sh",
		".qubicle@ .qubicle/lib/ .qubicle/lib/libc.so": "",
		"etc/ ./etc/../etc/ld.so.preload etc/passwd@":  "etc",
		"home/ home/me= home/you@ workspace@ null|":    "home home/you",
		"a/ .wh.a a@":                     `its entry "/a" does not lie in a folder of the image, or replaces one`,
		"etc/ other@ other/ld.so.preload": `its entry "/other/ld.so.preload" does not lie in a folder of the image, or replaces one`,
		"big+":                            "it holds more than max_size or max_files allows; raise those in the profile",
		"1 2 3 4 5 6 7 8 9":               "it holds more than max_size or max_files allows; raise those in the profile",
	} {
		var in, out bytes.Buffer
		archive := tar.NewWriter(&in)
		for _, entry := range strings.Fields(entries) {
			last := entry[len(entry)-1]
			header := &tar.Header{
				Name: strings.TrimRight(entry, "/@=|+"), Size: map[byte]int64{'+': 101}[last], Linkname: map[byte]string{'@': "/etc", '=': "bin"}[last],
				Typeflag: map[byte]byte{'/': tar.TypeDir, '@': tar.TypeSymlink, '=': tar.TypeLink, '|': tar.TypeChar}[last],
			}
			if err := archive.WriteHeader(header); err != nil {
				t.Fatal(err)
			}
		}
		archive.Close()
		err := filter.copy(&out, &in)
		var names []string
		for r := tar.NewReader(&out); ; {
			header, end := r.Next()
			if end != nil {
				break
			}
			names = append(names, header.Name)
		}
		got := strings.Join(names, " ")
		if err != nil {
			got = fmt.Sprint(err)
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", entries, got, want)
		}
	}
}
