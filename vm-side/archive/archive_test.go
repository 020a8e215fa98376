package archive

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"qubicle/qrexec-services/runproto"
)

var (
	allKinds = []byte{File, Folder, Symlink, HardLink}
	modified = time.Unix(1_000_000_000, 0)
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pack makes an archive from words: "folder/", "file:content", "symlink@target", "hardlink=target" and "pipe|".
func pack(t testing.TB, words string) []byte {
	var packed bytes.Buffer
	must(t, Write(&packed, func(out *Writer) error {
		for word := range strings.FieldsSeq(words) {
			i := strings.IndexAny(word, ":@=|")
			if i < 0 {
				i = len(word) - 1
			}
			kind := map[byte]byte{'/': Folder, ':': File, '@': Symlink, '=': HardLink, '|': Special}[word[i]]
			header, rest := &Header{Name: word[:i], Typeflag: kind, Mode: 0o4500, ModTime: modified}, word[i+1:]
			if kind == File {
				header.Size = int64(len(rest))
			} else {
				header.Linkname = rest
			}
			must(t, out.Add(header, strings.NewReader(rest)))
		}
		return nil
	}))
	return packed.Bytes()
}

func walk(t testing.TB, dir string, visit func(name string, info fs.FileInfo)) {
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != dir {
			visit(path[len(dir)+1:], info)
		}
		return err
	}))
}

// describe returns the content of dir in the words of pack.
func describe(t testing.TB, dir string) string {
	var words []string
	walk(t, dir, func(name string, info fs.FileInfo) {
		if target, err := os.Readlink(dir + "/" + name); err == nil {
			words = append(words, name+"@"+target)
		} else if info.IsDir() {
			words = append(words, name+"/")
		} else {
			content, err := os.ReadFile(dir + "/" + name)
			must(t, err)
			words = append(words, name+":"+string(content))
		}
	})
	return strings.Join(words, " ")
}

// into returns a policy that checks no name, and leaves out the entry "skipped".
func into(t testing.TB, dir string, existing Existing) Policy {
	root, err := os.OpenRoot(dir)
	must(t, err)
	t.Cleanup(func() { root.Close() })
	return Policy{
		Place: func(header *Header) (*os.Root, string, error) {
			if header.Name == "skipped" {
				return nil, "", nil
			}
			return root, header.Name, nil
		},
		Kinds: allKinds, Wanted: "wanted", Limits: runproto.Limits{Size: 10, Files: 5},
		Style: Style{Existing: existing, FileMode: func(mode fs.FileMode) fs.FileMode { return mode | 0o600 }},
	}
}

func TestExtract(t *testing.T) {
	const tooLarge = "it holds more than max_size or max_files allows"
	for _, c := range []struct {
		existing      Existing
		entries, want string
	}{
		{Refuse, "d/ d/f:a l@/etc h=d/f skipped:a", "d/ d/f:a h:a l@/etc"},
		{Refuse, "f:a f:b", "cannot create f: file exists"},
		{Refuse, "d/ d/", "cannot create d: file exists"},
		{Refuse, "d/f:a", "cannot create d/f: no such file or directory"},
		{Refuse, "\x1b/f:a", `cannot create "\x1b/f": no such file or directory`},
		{Refuse, "p|", `it holds "p", which is not wanted`},
		{Refuse, "f:123456 skipped:12345", tooLarge},
		{Refuse, "1/ 2/ 3/ 4/ 5/ 6/", tooLarge},
		{Replace, "f:long f:b l@a l@b", "f:b l@b"},
		{Replace, "a/b/f:a a/ l@a l/g:b", "a/ a/b/ a/b/f:a a/g:b l@a"},
		{Replace, "l@.. l/f:a", "cannot create l/f: path escapes from parent"},
		{Replace, "h=../f", "cannot create h: path escapes from parent"},
		{Replace, "../f:a", `it holds "../f", which is not wanted`},
		{Replace, "/f:a", `it holds "/f", which is not wanted`},
		{Replace, "d/../f:a", `it holds "d/../f", which is not wanted`},
		{Keep, "f:a f:b f@x f/ f/g:c", "f:a"},
		{Keep, "a/b/f:a l@a l/g:b l/b/g:c a/h:d", "a/ a/b/ a/b/f:a a/h:d l@a"},
		{Keep, "l@f l:a", "l@f"},
	} {
		dir := t.TempDir()
		err := Extract(bytes.NewReader(pack(t, c.entries)), into(t, dir, c.existing))
		got := describe(t, dir)
		if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%q: got %q, want %q", c.entries, got, c.want)
		}
	}
}

func TestModesAndTimes(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	for exact, want := range map[bool]string{false: "drwxr-xr-x false, -rwx------ false, ", true: "drwx------ true, -rwx------ true, "} {
		dir, got := t.TempDir(), ""
		policy := into(t, dir, Keep)
		policy.FileTimes, policy.ExactFolders = exact, exact
		must(t, Extract(bytes.NewReader(pack(t, "d/ d/f:a")), policy))
		walk(t, dir, func(_ string, info fs.FileInfo) {
			got += fmt.Sprintf("%v %t, ", info.Mode(), info.ModTime().Equal(modified))
		})
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func readAll(r io.Reader, limits runproto.Limits) error {
	for reader := NewReader(r, limits); ; {
		if _, err := reader.Next(); err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func TestAnArchiveIsReadToItsEndAndNoFurther(t *testing.T) {
	whole := pack(t, "d/ f:"+strings.Repeat("\x00", 1024))
	for length := range whole {
		if err := readAll(bytes.NewReader(whole[:length]), Unlimited); !errors.Is(err, ErrCut) {
			t.Fatalf("%d of %d bytes gave %v", length, len(whole), err)
		}
	}
	stream := bytes.NewBuffer(append(whole, "next"...))
	must(t, readAll(stream, Unlimited))
	if stream.String() != "next" {
		t.Errorf("%q is left", stream)
	}
}

func TestHeadersAreBounded(t *testing.T) {
	named := pack(t, strings.Repeat("n", 2000)+":")
	nameOnly := named[:len(named)-3*512]
	stream := bytes.NewReader(bytes.Repeat(nameOnly, 100))
	err := readAll(stream, runproto.Limits{Files: 1})
	if read := stream.Size() - int64(stream.Len()); !errors.Is(err, ErrCut) || read > 2*headerRoom {
		t.Errorf("got %v after %d bytes", err, read)
	}
}

func TestABrokenArchiveGetsNoEnd(t *testing.T) {
	for want, add := range map[string]func(*Writer) error{
		"no such file": func(out *Writer) error { return out.AddPath("f", t.TempDir()+"/missing") },
		"f changed while it was being read": func(out *Writer) error {
			return out.Add(&Header{Name: "f", Typeflag: File, Size: 9}, strings.NewReader("short"))
		},
	} {
		var packed bytes.Buffer
		if err := Write(&packed, add); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if err := readAll(&packed, Unlimited); !errors.Is(err, ErrCut) {
			t.Errorf("after %q, reading gave %v", want, err)
		}
	}
}

func TestAddPath(t *testing.T) {
	dir := t.TempDir()
	must(t, errors.Join(os.WriteFile(dir+"/f", []byte("abc"), 0o600), os.Chmod(dir+"/f", 0o700|fs.ModeSetuid)))
	must(t, errors.Join(os.Symlink("f", dir+"/l"), syscall.Mkfifo(dir+"/p", 0o600)))
	for owners, mode := range map[bool]int64{false: 0o700, true: 0o4700} {
		var packed bytes.Buffer
		must(t, Write(&packed, func(out *Writer) error {
			out.Owners = owners
			return errors.Join(out.AddPath("f", dir+"/f"), out.AddPath("l", dir+"/l"), out.AddPath("p", dir+"/p"))
		}))
		reader := NewReader(&packed, Unlimited)
		for _, want := range []Header{{Typeflag: File, Size: 3, Mode: mode}, {Typeflag: Symlink, Linkname: "f", Mode: 0o777}, {Typeflag: Special, Mode: 0o600}} {
			got, err := reader.Next()
			must(t, err)
			if got.Typeflag != want.Typeflag || got.Size != want.Size || got.Mode != want.Mode || got.Linkname != want.Linkname {
				t.Errorf("got %+v, want %+v", got, want)
			}
		}
	}
}

// withChecksums repairs each block that looks like a header, so that a mutation gets past the parser.
func withChecksums(data []byte) []byte {
	data = bytes.Clone(data)
	for block := range slices.Chunk(data, 512) {
		if len(block) == 512 && string(block[257:262]) == "ustar" {
			copy(block[148:], "        ")
			sum := 0
			for _, b := range block {
				sum += int(b)
			}
			copy(block[148:], fmt.Sprintf("%06o\x00", sum))
		}
	}
	return data
}

// outside describes all that lies around the root. Any change to a file moves its change time or its links.
func outside(t *testing.T, dir string) (state string) {
	walk(t, dir, func(name string, info fs.FileInfo) {
		if stat := info.Sys().(*syscall.Stat_t); !strings.HasPrefix(name+"/", "root/") {
			state += fmt.Sprintln(name, stat.Mode, stat.Size, stat.Nlink, stat.Mtim, stat.Ctim)
		}
	})
	return state
}

func FuzzExtract(f *testing.F) {
	for _, entries := range []string{
		"d/ d/f:abc l@d h=d/f p|", "../o/f:a", "l@../o l/f:a l/g:a l/", "l@../o/f l:a", "h=../o/f h:a", "l@../o h=l/f h:a",
		"d/ d/l@.. d/l/m@../o m/f:a", "f:123456 g:123456", "1/ 2/ 3/ 4/ 5/ 6/", strings.Repeat("long/", 60) + "f:a",
	} {
		for existing := range uint8(3) {
			f.Add(pack(f, entries), existing, uint8(0xff))
			f.Add(pack(f, entries), existing, uint8(0b11))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, existing, kinds uint8) {
		data = withChecksums(data)
		dir := t.TempDir()
		must(t, errors.Join(os.Mkdir(dir+"/root", 0o700), os.Mkdir(dir+"/o", 0o700), os.WriteFile(dir+"/o/f", []byte("mine"), 0o600)))
		before := outside(t, dir)
		policy := into(t, dir+"/root", Existing(existing%3))
		policy.Kinds, policy.FileTimes, policy.ExactFolders = nil, true, true
		for i, kind := range allKinds {
			if kinds&(1<<i) != 0 {
				policy.Kinds = append(policy.Kinds, kind)
			}
		}
		input := bytes.NewReader(data)
		err := Extract(input, policy)

		if after := outside(t, dir); after != before {
			t.Errorf("outside the root,\n%sbecame\n%s", before, after)
		}
		checkWithinPolicy(t, dir+"/root", policy)
		if read := data[:len(data)-input.Len()]; err == nil && !bytes.HasSuffix(read, make([]byte, 1024)) {
			t.Error("an archive without an end was accepted")
		}
	})
}

func checkWithinPolicy(t *testing.T, dir string, policy Policy) {
	entries, size, seen := 0, int64(0), map[uint64]bool{}
	walk(t, dir, func(name string, info fs.FileInfo) {
		if info.IsDir() && policy.Existing != Refuse {
			return // it may have been made for an entry below it
		}
		entries++
		inode := info.Sys().(*syscall.Stat_t).Ino
		kind := map[fs.FileMode]byte{0: File, fs.ModeDir: Folder, fs.ModeSymlink: Symlink}[info.Mode()&^fs.ModePerm]
		if seen[inode] {
			kind = HardLink
		}
		seen[inode] = true
		if kind == File {
			size += info.Size()
		}
		if !slices.Contains(policy.Kinds, kind) {
			t.Errorf("%q was made as %v", name, info.Mode())
		}
	})
	if entries > policy.Limits.Files || size > policy.Limits.Size {
		t.Errorf("%d entries and %d bytes were made", entries, size)
	}
}

func TestAnyOrderMakesTheSame(t *testing.T) {
	entries := "large:" + strings.Repeat("x", batchBytes+1)
	for i := range 3 * batchFiles {
		entries += fmt.Sprintf(" d%d/ d%[1]d/f:%[1]d d%[1]d/l@f missing/%[1]d:", i)
	}
	var made [2]string
	for i := range made {
		dir := t.TempDir()
		policy := into(t, dir, Keep)
		policy.AnyOrder, policy.Limits, policy.ExactFolders = i == 1, Unlimited, true
		must(t, Extract(bytes.NewReader(pack(t, entries)), policy))
		made[i] = describe(t, dir)
		walk(t, dir, func(name string, info fs.FileInfo) { made[i] += fmt.Sprint(name, info.ModTime().Equal(modified)) })
	}
	if made[0] != made[1] {
		t.Errorf("got %.200q, want %.200q", made[1], made[0])
	}
}

func TestAnyOrderReportsAFileThatCannotBeMade(t *testing.T) {
	policy := into(t, t.TempDir(), Refuse)
	policy.AnyOrder = true
	if err := Extract(bytes.NewReader(pack(t, "d/f:a")), policy); fmt.Sprint(err) != "cannot create d/f: no such file or directory" {
		t.Errorf("got %v", err)
	}
}
