package microvm

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"qubicle/vm-side/sandbox"
)

const (
	// workDisk is where QEMU finds the disk that holds the workspace and the writable layer.
	workDisk = "/dev/work"
	// maxDefaultDisk bounds the time that formatting and mounting take.
	maxDefaultDisk = 128 << 30
)

func formatter() string {
	return sandbox.LookPath("mkfs.ext4", os.Getenv("PATH")+":"+sandbox.DefaultPath)
}

// makeDisk makes a sparse file with an empty file system. With no size, it takes nine tenths of the free space.
func makeDisk(path string, size int64) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &stat); err != nil {
		return err
	}
	if err := f.Truncate(cmp.Or(size, min(int64(stat.Bavail)*stat.Bsize/10*9, maxDefaultDisk))); err != nil {
		return err
	}
	// The features are named, because the guest's kernel may be older than this machine's defaults.
	const features = "none,extent,flex_bg,sparse_super,sparse_super2,uninit_bg,dir_index,dir_nlink,ext_attr,filetype,large_file,huge_file,extra_isize"
	output, err := exec.Command(formatter(), "-q", "-b4096", "-I256", "-i8192", "-m0", "-O", features, "-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0", path).CombinedOutput()
	if err != nil {
		return fmt.Errorf("mkfs.ext4: %w: %s", err, output)
	}
	return nil
}
