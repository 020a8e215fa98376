package terminal

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"qubicle/internal/escape"
)

// In raw mode Ctrl-C belongs to the guest, which may ignore it. So the host listens
// for Ctrl-]. Three of them stop the command, and one is a prefix: d detaches, a shows a question,
// and v pastes an image.
const (
	escapeKey = 0x1d
	// escapeTimeout is how long Ctrl-] is held back while we wait for the next key.
	escapeTimeout = 2 * time.Second
	// sequenceTimeout is how long the rest of a key's sequence may take to arrive.
	sequenceTimeout = 50 * time.Millisecond
)

// key is a small letter, or one of the constants.
type key rune

const (
	keyOther key = iota
	keyEscape
	// keyNeutral is the release of a key, or a modifier key alone.
	keyNeutral
	keyDetach key = 'd'
	keyAnswer key = 'a'
	keyImage  key = 'v'
)

// nextKey returns the first key of input and its length, which is 0 if more must come first.
func nextKey(input []byte) (key, int) {
	switch {
	case input[0] == escapeKey:
		return keyEscape, 1
	case 'a' <= input[0] && input[0] <= 'z':
		return key(input[0]), 1
	case !bytes.HasPrefix(input, []byte("\x1b[")):
		return keyOther, 1
	}
	end := bytes.IndexFunc(input[2:], func(r rune) bool { return !strings.ContainsRune("0123456789;:", r) })
	if end < 0 && len(input) < escape.MaxBody {
		return keyOther, 0
	}
	if end < 0 {
		return keyOther, len(input)
	}
	return encodedKey(strings.Split(string(input[2:2+end]), ";"), input[2+end]), 2 + end + 1
}

// encodedKey reads kitty's "CODE:ALTERNATES;MODIFIERS:EVENT;TEXT u" and xterm's "27;MODIFIERS;CODE ~".
func encodedKey(fields []string, final byte) key {
	const control, locks, release, firstModifierKey, lastModifierKey = 4, 64 | 128, 3, 57441, 57454
	fields = append(fields, "", "")
	codes := strings.Split(fields[0], ":")
	if final == '~' && fields[0] == "27" {
		codes = fields[2:3]
	} else if final != 'u' {
		return keyOther
	}
	modifierText, eventText, _ := strings.Cut(fields[1], ":")
	modifiers, _ := strconv.Atoi(modifierText)
	modifiers = max(modifiers-1, 0) &^ locks
	event, _ := strconv.Atoi(eventText)
	code, _ := strconv.Atoi(codes[0])
	// On another layout, the last alternate is the key in that place of a US keyboard.
	is := func(r rune) bool { return slices.Contains(codes, strconv.Itoa(int(r))) }
	switch {
	case event == release || firstModifierKey <= code && code <= lastModifierKey:
		return keyNeutral
	case is(']') && modifiers == control:
		return keyEscape
	}
	for letter := 'a'; letter <= 'z' && modifiers == 0; letter++ {
		if is(letter) {
			return key(letter)
		}
	}
	return keyOther
}

// keyReader finds the escape keys in what the user types.
type keyReader struct {
	// escape is called for three Ctrl-]. detach and answer are nil if the command cannot be left.
	escape, detach, answer func()
	// image, if set, returns the keys that take the place of Ctrl-] and v.
	image func() string

	// held has the Ctrl-] keys that may still turn out to be ours, and partial the start of a sequence.
	held, partial []byte
	presses       int
}

// read returns the part of input that goes to the command now.
func (r *keyReader) read(input []byte) (forward []byte) {
	input, r.partial = append(r.partial, input...), nil
	for len(input) > 0 {
		kind, length := nextKey(input)
		if length == 0 {
			r.partial = input
			break
		}
		r.held, input = append(r.held, input[:length]...), input[length:]
		switch {
		case kind == keyEscape && r.presses == 2:
			r.held, r.presses = nil, 0
			r.escape()
		case kind == keyEscape:
			r.presses++
		case kind == keyDetach && r.presses > 0 && r.detach != nil:
			r.held, r.presses = nil, 0
			r.detach()
			return forward
		case kind == keyAnswer && r.presses > 0 && r.answer != nil:
			r.held, r.presses = nil, 0
			r.answer()
			return forward
		case kind == keyImage && r.presses > 0 && r.image != nil:
			r.held, r.presses = nil, 0
			return append(forward, r.image()...)
		case kind != keyNeutral:
			r.presses = 0
		}
		if r.presses == 0 || r.detach == nil {
			forward, r.held = append(forward, r.held...), nil
		}
	}
	return forward
}

// timeout returns a channel that fires when flush is due, or nil.
func (r *keyReader) timeout() <-chan time.Time {
	switch {
	case r.partial != nil:
		return time.After(sequenceTimeout)
	case r.presses > 0:
		return time.After(escapeTimeout)
	}
	return nil
}

// flush gives up waiting, and returns all that was held back.
func (r *keyReader) flush() []byte {
	rest := append(r.held, r.partial...) //nolint:gocritic // both are cleared below
	r.held, r.partial, r.presses = nil, nil, 0
	return rest
}

// relayKeys sends what was typed ahead, and then our stdin, to the command.
func (c *Console) relayKeys(peer Peer, typedAhead []byte) {
	// The queue keeps the escape keys working when the guest has stopped reading.
	typed, queue := make(chan []byte), make(chan []byte, 1024)
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		for keys := range queue {
			_, _ = peer.Stdin.Write(keys)
		}
	}()
	go func() {
		defer close(typed)
		typed <- typedAhead
		for buffer := make([]byte, 4096); ; {
			n, err := os.Stdin.Read(buffer)
			if err != nil {
				return
			}
			typed <- bytes.Clone(buffer[:n])
		}
	}()
	r, detached := &keyReader{escape: peer.Escape}, false
	if peer.Detach != nil {
		r.detach = func() { detached = true }
	}
	if peer.Answer != nil {
		r.answer = func() { c.openDialog(peer, typed) }
	}
	if peer.Clipboard != nil {
		r.image = func() string {
			if path := peer.Clipboard(); path != "" {
				return c.screen().asPaste(path)
			}
			return ""
		}
	}
	for open := true; open && !detached; {
		var keys []byte
		select {
		case keys, open = <-typed:
			keys = r.read(replacePaste(keys, typed, peer.Paste))
		case <-r.timeout():
			keys = r.flush()
		}
		if len(keys) > 0 {
			queue <- keys
		}
	}
	close(queue)
	if detached {
		select { // what was typed before goes first
		case <-sent:
		case <-time.After(escapeTimeout):
		}
		peer.Detach()
	}
}

const pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"

// replacePaste passes a paste that input starts with through replace, if that is set. It waits a moment for the rest of a short one.
func replacePaste(input []byte, more <-chan []byte, replace func(string) string) []byte {
	const maxPath = 4096
	if replace == nil || !bytes.HasPrefix(input, []byte(pasteStart)) {
		return input
	}
	for timeout := time.After(sequenceTimeout); len(input) < maxPath; {
		if pasted, rest, isWhole := bytes.Cut(input[len(pasteStart):], []byte(pasteEnd)); isWhole {
			return append([]byte(pasteStart+replace(string(pasted))+pasteEnd), rest...)
		}
		select {
		case next := <-more:
			input = append(input, next...)
		case <-timeout:
			return input
		}
	}
	return input
}
