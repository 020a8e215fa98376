package attach

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/pattern"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/trusted"
	"qubicle/vm-side/sandbox/scratch"
)

const (
	maxImage = 32 << 20
	// imageTimeout bounds the time for which the user's keys wait.
	imageTimeout = 10 * time.Second
)

// imageStart matches the start of the images that models take. The name of its group is the file's extension.
var imageStart = pattern.Lazy(`^(?:(?P<png>89504e470d0a1a0a)|(?P<jpg>ffd8ff)|(?P<gif>474946383[79]61)|(?P<webp>52494646.{8}57454250))`)

// extensionOf returns "" for anything but an image.
func extensionOf(content []byte) string {
	for i, group := range imageStart().FindStringSubmatch(fmt.Sprintf("%.12x", content)) {
		if i > 0 && group != "" {
			return imageStart().SubexpNames()[i]
		}
	}
	return ""
}

var escaped = pattern.Lazy(`\\(.)`)

// pathsIn returns the paths that a paste can stand for. A terminal quotes a dropped file, escapes it, or makes it a URL.
func pathsIn(pasted string) []string {
	text := strings.TrimSpace(pasted)
	if u, err := url.Parse(text); err == nil && u.Scheme == "file" && (u.Host == "" || u.Host == "localhost") {
		return []string{u.Path}
	}
	for _, quote := range []string{"'", `"`} {
		if len(text) > 2 && strings.HasPrefix(text, quote) && strings.HasSuffix(text, quote) {
			return []string{strings.ReplaceAll(text[1:len(text)-1], `'\''`, "'")}
		}
	}
	return []string{xdg.Expand(text), xdg.Expand(escaped().ReplaceAllString(text, "$1"))}
}

// readImage returns nil unless path is a regular file with an image.
func readImage(path string) []byte {
	if info, err := os.Lstat(path); !filepath.IsAbs(path) || err != nil || !info.Mode().IsRegular() {
		return nil
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	start, _ := io.ReadAll(io.LimitReader(f, 12)) // what cannot be read is no image
	if extensionOf(start) == "" {
		return nil
	}
	content, _ := io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(start), f), maxImage+1))
	return content
}

// paste returns what an agent gets for a paste.
func (s *streams) paste(pasted string) string {
	for _, path := range pathsIn(pasted) {
		if !s.current().IsAgent {
			break
		} else if image := readImage(path); image != nil {
			return cmp.Or(s.give(image, untrusted.Name(path), nil), pasted)
		}
	}
	return pasted
}

// pasteClipboard returns the path in the guest of the clipboard's image, or "".
func (s *streams) pasteClipboard() string {
	argv := []string{"xclip", "-out", "-selection", "clipboard", "-target", "image/png"}
	if os.Getenv("WAYLAND_DISPLAY") != "" {
		argv = []string{"wl-paste", "--type", "image/png"}
	}
	image, err := trusted.Command{Argv: argv, Project: s.current().Project, Timeout: imageTimeout}.Output(maxImage + 1)
	if err == nil && extensionOf(image) == "" {
		err = errors.New("it holds no image")
	}
	return s.give(image, "the clipboard's image", err)
}

// give copies an image into the guest unless there is a problem, tells the user, and returns its path there or "".
func (s *streams) give(image []byte, what string, problem error) (path string) {
	if problem == nil {
		path, problem = copyIn(s.current().ID, image)
	}
	notice := "gave the agent " + what
	if problem != nil {
		path, notice = "", fmt.Sprintf("cannot give the agent %s: %s", what, strings.SplitN(problem.Error(), "\n", 2)[0])
	}
	s.console.SayBetweenLines(notice, s.current().IsAgent)
	s.console.SetState(notice, "state=idle")
	go ask.Notify("Qubicle: run "+s.current().Label, notice)
	return path
}

func copyIn(id string, image []byte) (string, error) {
	if len(image) > maxImage {
		return "", failure.Hint(fmt.Errorf("it is larger than %s", config.Size(maxImage)), "use qubicle cp")
	}
	run, err := store.Find(id)
	if err != nil {
		return "", err
	}
	folder, err := scratch.New()
	if err != nil {
		return "", err
	}
	defer folder.Remove()
	name := "image-" + strings.ToLower(rand.Text()[:8]) + "." + extensionOf(image)
	if err := os.WriteFile(folder.Path(name), image, 0o600); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), imageTimeout)
	defer cancel()
	_, err = live.Client{Run: run}.CopyIn(ctx, folder.Path(name), "/tmp/"+name)
	return "/tmp/" + name, err
}
