package ask

import (
	"crypto/rand"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"qubicle/dom0/prompt"
	"qubicle/internal/accept"
	"qubicle/internal/frame"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/approve"
	"qubicle/vm-side/socket"
)

// Each question that waits has a socket in Folder, which no sandbox can see. A client
// reads the Question, and may then send an approve.Answer, which is echoed if it counts.

const (
	maxPrompt = 64 << 10
	// socketTimeout keeps a process that has been stopped from holding up the others.
	socketTimeout = time.Second
)

// Folder changes when a question comes or goes.
func Folder() string { return filepath.Join(xdg.Locks(), "questions") }

// Question is a prompt that waits for its answer.
type Question struct {
	prompt.Prompt
	// Run is the ID of the run or the session that asks, if any.
	Run   string
	Asked time.Time
	path  string
}

// offer sends the first answer to q to outcomes. remove must follow.
func offer(q Question, outcomes chan<- outcome) (remove func(), _ error) {
	path := filepath.Join(Folder(), rand.Text())
	if err := os.MkdirAll(Folder(), 0o700); err != nil {
		return nil, err
	}
	listener, err := socket.At(path, net.Listen)
	if err != nil {
		return nil, err
	}
	listener.(*net.UnixListener).SetUnlinkOnClose(false)
	remove = func() { _, _ = os.Remove(path+".sock"), listener.Close() } // Waiting removes one that stays
	var first sync.Once
	go accept.Each(listener, 16, func(conn net.Conn) {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(socketTimeout))
		var answer approve.Answer
		if frame.Write(conn, q) != nil || frame.Read(conn, maxPrompt, &answer) != nil || !slices.Contains(q.Answers(), answer) {
			return
		}
		first.Do(func() {
			_ = frame.Write(conn, answer) // it counts all the same
			outcomes <- outcome{answer, map[approve.Answer]error{approve.Deny: prompt.ErrDenied}[answer]}
		})
	})
	if err := os.Rename(path, path+".sock"); err != nil { // only now, since a socket that refuses a client is removed
		return nil, errors.Join(err, listener.Close())
	}
	return remove, nil
}

// Waiting returns the questions, oldest first.
func Waiting() (questions []Question) {
	entries, _ := os.ReadDir(Folder()) // none may have been asked yet
	for _, entry := range entries {
		q := Question{path: filepath.Join(Folder(), entry.Name())}
		if !strings.HasSuffix(q.path, ".sock") {
			continue
		} else if conn, err := q.dial(); err == nil {
			conn.Close()
			questions = append(questions, q)
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(q.path) // its process was killed
		}
	}
	slices.SortFunc(questions, func(a, b Question) int { return a.Asked.Compare(b.Asked) })
	return questions
}

func (q *Question) dial() (net.Conn, error) {
	conn, err := socket.At(q.path, net.Dial)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(socketTimeout))
	if err := frame.Read(conn, maxPrompt, q); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// IsOpen reports whether the question still waits.
func (q Question) IsOpen() bool { return fsutil.Exists(q.path) }

// Text returns what a person reads.
func (q Question) Text() string { return untrusted.Line(q.Title) + "\n" + untrusted.Text(q.Body) }

// Choices names the keys that Chosen takes.
func (q Question) Choices() string {
	if q.Lasting {
		return "[o]nce, for this [r]un, or [D]eny"
	}
	return "[o]nce or [D]eny"
}

// Chosen returns the answer that a key or a word stands for, or "".
func (q Question) Chosen(typed string) approve.Answer {
	switch strings.ToLower(strings.TrimSpace(typed)) {
	case "o", "once":
		return approve.Once
	case "r", "run":
		if q.Lasting {
			return approve.ForRun
		}
	case "d", "deny":
		return approve.Deny
	}
	return ""
}

// Answer reports whether the answer has counted.
func (q Question) Answer(answer approve.Answer) bool {
	conn, err := q.dial()
	if err != nil {
		return false
	}
	defer conn.Close()
	return frame.Write(conn, answer) == nil && frame.Read(conn, maxPrompt, &answer) == nil
}
