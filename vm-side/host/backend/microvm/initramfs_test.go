package microvm

import (
	"os"
	"slices"
	"testing"
)

func TestCpioLayout(t *testing.T) {
	var archive cpio
	archive.add("init", 0o100755, []byte("hello"))
	archive.add("d", 0o40755, nil)
	// Each header has the magic number, inode, mode, owner, group, link count, time,
	// size, four device numbers, the name's length and a checksum. Names and contents
	// are padded to four bytes.
	const zero = "00000000"
	const devices = zero + zero + zero + zero
	const want = "070701" + "00000006" + "000081ed" + zero + zero + "00000001" + zero + "00000005" + devices + "00000005" + zero +
		"init\x00\x00" + "hello\x00\x00\x00" +
		"070701" + "00000082" + "000041ed" + zero + zero + "00000001" + zero + zero + devices + "00000002" + zero + "d\x00"
	if got := archive.String(); got != want {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestModulesFollowTheirDependencies(t *testing.T) {
	dir := t.TempDir()
	const table = "fs/9p.ko.xz: net/9pnet.ko.xz fs/netfs.ko.xz\nnet/9pnet_virtio.ko.xz: net/9pnet.ko.xz fs/netfs.ko.xz\n"
	if err := os.WriteFile(dir+"/modules.dep", []byte(table), 0o600); err != nil {
		t.Fatal(err)
	}
	want := []string{dir + "/fs/netfs.ko.xz", dir + "/net/9pnet.ko.xz", dir + "/fs/9p.ko.xz", dir + "/net/9pnet_virtio.ko.xz"}
	if got := (kernel{modules: dir}).moduleFiles([]string{"9p", "built_in", "9pnet_virtio"}); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
