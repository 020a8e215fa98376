package microvm

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
)

// kernel is a distribution's kernel and the folder of its modules.
type kernel struct{ image, modules string }

// findKernel returns the given kernel, or else the newest installed one that the user can
// read.
func findKernel(given string) (kernel, error) {
	if given != "" {
		k, err := openKernel(given)
		if err != nil {
			return k, failure.Hint(fmt.Errorf("kernel: %w", err), "name a readable vmlinuz whose modules are under /lib/modules")
		}
		return k, nil
	}
	inBoot, _ := filepath.Glob("/boot/vmlinuz-*")
	withModules, _ := filepath.Glob("/lib/modules/*/vmlinuz")
	images := slices.Concat(inBoot, withModules)
	built := func(image string) time.Time {
		if info, err := os.Stat(image); err == nil {
			return info.ModTime()
		}
		return time.Time{}
	}
	slices.SortFunc(images, func(a, b string) int { return built(b).Compare(built(a)) })
	for _, image := range images {
		// Cloud kernels lack 9p, the file system that shares the host's folders.
		if k, err := openKernel(image); err == nil && fsutil.Exists(k.modules) && !strings.Contains(image, "-cloud-") {
			return k, nil
		}
	}
	return kernel{}, failure.Hint(errors.New("there is no kernel here that you can read, that has its modules and that is not a cloud kernel"),
		"sudo apt install linux-image-amd64, or sudo dnf install kernel; on Ubuntu, sudo chmod o+r /boot/vmlinuz-*")
}

// openKernel reads the release from the boot header of an x86 kernel.
func openKernel(image string) (kernel, error) {
	const magicAt, versionAt, base = 0x202, 0x20e, 0x200
	f, err := os.Open(image)
	if err != nil {
		return kernel{}, err
	}
	defer f.Close()
	header := make([]byte, base+1<<16)
	if _, err := f.ReadAt(header, 0); err != nil || string(header[magicAt:magicAt+4]) != "HdrS" {
		return kernel{}, fmt.Errorf("%s is no x86 kernel image", image)
	}
	release, _, _ := bytes.Cut(header[base+int(binary.LittleEndian.Uint16(header[versionAt:])):], []byte(" "))
	return kernel{image, filepath.Join("/lib/modules", filepath.Base(string(release)))}, nil
}

// bootFile returns the file that boots fastest. That is the uncompressed kernel if QEMU can start
// it directly, through its PVH entry point, and otherwise the image itself.
func (k kernel) bootFile() (string, error) {
	return cached("kernel", []string{k.image}, func() ([]byte, error) {
		const sectorsAt, payloadAt, sizeField, pvhNote = 0x1f1, 0x248, 4, "\x12\x00\x00\x00Xen\x00"
		image, err := os.ReadFile(k.image)
		if err != nil {
			return nil, err
		}
		start := (int(image[sectorsAt])+1)*512 + int(binary.LittleEndian.Uint32(image[payloadAt:]))
		if end := start + int(binary.LittleEndian.Uint32(image[payloadAt+4:])) - sizeField; start < end && end < len(image) {
			if plain, _ := uncompress(image[start:end]); bytes.HasPrefix(plain, []byte(elf.ELFMAG)) && bytes.Contains(plain, []byte(pvhNote)) {
				return plain, nil
			}
		}
		return image, nil
	})
}

// moduleFiles returns the files of the named modules, each after its dependencies. It
// assumes that a module without a file is built in.
func (k kernel) moduleFiles(names []string) []string {
	table, _ := os.ReadFile(k.modules + "/modules.dep")
	var files []string
	for _, name := range names {
		for line := range strings.Lines(string(table)) {
			own, needs, _ := strings.Cut(line, ":")
			if !strings.HasPrefix(filepath.Base(own), name+".ko") {
				continue
			}
			for _, file := range slices.Backward(append([]string{own}, strings.Fields(needs)...)) {
				file = filepath.Join(k.modules, file)
				if !slices.Contains(files, file) {
					files = append(files, file)
				}
			}
		}
	}
	return files
}
