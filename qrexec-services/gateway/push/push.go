// Package push reads the ref updates at the head of a git push, as gitprotocol-pack(5)
// describes them. It accepts only what git itself sends, so that a server cannot read other
// updates from the same bytes.
package push

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"qubicle/internal/pattern"
	"qubicle/internal/untrusted"
)

const (
	maxUpdates = 1000
	// maxHead has room for those updates and for the shallow commits of a large clone.
	maxHead = 1 << 20
)

// Update is one change of a ref. Its name is well-formed.
type Update struct {
	Ref string
	// Old is empty for a new ref, and New for one that is deleted.
	Old, New string
}

// Head is all that precedes the pack.
type Head struct {
	Updates      []Update
	capabilities []string
	// HasOptions is set if push options follow, which are not read.
	HasOptions bool
	// Raw is exactly the bytes that were read.
	Raw []byte
}

const id = `(?:[0-9a-f]{40}|[0-9a-f]{64})`

var (
	shallowLine = pattern.Lazy(`^shallow ` + id + `$`)
	updateLine  = pattern.Lazy(`^(` + id + `) (` + id + `) (refs/[^\x00-\x20\x7f~^:?*[\\]+)$`)
	badRef      = pattern.Lazy(`\.\.|//|/\.|@\{|\.lock(/|$)|[./]$`)
	headerLine  = pattern.Lazy(`^(certificate version|pusher|pushee|nonce|push-option) [^\x00\n]*$`)
	armorLine   = pattern.Lazy(`^([A-Za-z0-9+/=]*|[A-Z][a-z]+: [ -~]*|-----END [A-Z ]+-----)$`)
	firstArmor  = []string{"-----BEGIN PGP SIGNATURE-----", "-----BEGIN SSH SIGNATURE-----", "-----BEGIN SIGNED MESSAGE-----"}
)

// Read reads the head, and checks that only a pack follows it.
func Read(untrustedBody *bufio.Reader) (*Head, error) {
	h := &Head{}
	untrustedLines, err := h.readPackets(untrustedBody)
	if err != nil {
		return nil, err
	}
	for len(untrustedLines) > 0 && shallowLine().MatchString(strings.TrimSuffix(untrustedLines[0], "\n")) {
		untrustedLines = untrustedLines[1:]
	}
	if len(untrustedLines) > 0 { // before a large push, git sends an empty one
		first, capabilities, _ := strings.Cut(untrustedLines[0], "\x00")
		untrustedLines[0], h.capabilities = first, strings.Fields(capabilities)
		h.HasOptions = strings.Contains(capabilities, "push-options")
		if first == "push-cert" {
			untrustedLines, err = h.readCertificate(untrustedLines[1:])
		}
	}
	if err != nil {
		return nil, err
	}
	if len(untrustedLines) > maxUpdates {
		return nil, fmt.Errorf("it has more than %d updates", maxUpdates)
	}
	for _, untrustedLine := range untrustedLines {
		match := updateLine().FindStringSubmatch(strings.TrimSuffix(untrustedLine, "\n"))
		if match == nil || badRef().MatchString(match[3]) || untrusted.Line(match[3]) != match[3] || slices.ContainsFunc(h.Updates, func(u Update) bool { return u.Ref == match[3] }) {
			return nil, fmt.Errorf("%.100q is not the update of a ref", untrustedLine)
		}
		h.Updates = append(h.Updates, Update{match[3], unlessZero(match[1]), unlessZero(match[2])})
	}
	if rest, _ := untrustedBody.Peek(4); !h.HasOptions && len(rest) > 0 && string(rest) != "PACK" {
		return nil, errors.New("its updates are followed by something other than a pack")
	}
	return h, nil
}

func unlessZero(id string) string {
	if strings.Trim(id, "0") == "" {
		return ""
	}
	return id
}

// Accepted returns the updates that the server's report calls ok. What its hooks have printed, which may
// quote the guest, is on another band.
func (h *Head) Accepted(untrustedReport []byte) []Update {
	lines, _ := new(Head).readPackets(bytes.NewReader(untrustedReport)) // a report that is cut accepts nothing
	if slices.Contains(h.capabilities, "side-band-64k") {
		var inner strings.Builder
		for _, line := range lines {
			if line[0] == 1 {
				inner.WriteString(line[1:])
			}
		}
		lines, _ = new(Head).readPackets(strings.NewReader(inner.String()))
	}
	return slices.DeleteFunc(slices.Clone(h.Updates), func(u Update) bool {
		return !slices.Contains(lines, "ok "+u.Ref+"\n") && !slices.Contains(lines, "ok "+u.Ref)
	})
}

// readPackets reads up to the first flush packet.
func (h *Head) readPackets(untrustedBody io.Reader) (untrustedLines []string, err error) {
	for {
		var prefix [4]byte
		if _, err := io.ReadFull(untrustedBody, prefix[:]); err != nil {
			return nil, fmt.Errorf("it ends within its updates: %w", err)
		}
		h.Raw = append(h.Raw, prefix[:]...)
		length, err := strconv.ParseUint(string(prefix[:]), 16, 16)
		switch {
		case err != nil || length != 0 && length <= 4:
			return nil, fmt.Errorf("%q is not the length of a packet", prefix)
		case length == 0:
			return untrustedLines, nil
		case len(h.Raw)+int(length) > maxHead:
			return nil, fmt.Errorf("its updates take more than %d bytes", maxHead)
		}
		line := make([]byte, length-4)
		if _, err := io.ReadFull(untrustedBody, line); err != nil {
			return nil, fmt.Errorf("it ends within its updates: %w", err)
		}
		h.Raw, untrustedLines = append(h.Raw, line...), append(untrustedLines, string(line))
	}
}

// readCertificate returns the updates of a signed push. A server joins the packets, and takes
// all between the first blank line and the last start of a signature for updates.
func (h *Head) readCertificate(untrustedPackets []string) (untrustedUpdates []string, err error) {
	errMalformed := errors.New("its certificate is malformed")
	var lines []string
	for _, packet := range untrustedPackets {
		line, isWhole := strings.CutSuffix(packet, "\n")
		if !isWhole {
			return nil, errMalformed
		}
		lines = append(lines, line)
	}
	blank := slices.Index(lines, "")
	signature := slices.IndexFunc(lines, func(line string) bool { return slices.Contains(firstArmor, line) })
	if blank < 1 || signature < blank || lines[len(lines)-1] != "push-cert-end" {
		return nil, errMalformed
	}
	for _, line := range lines[:blank] {
		h.HasOptions = h.HasOptions || strings.HasPrefix(line, "push-option")
		if !headerLine().MatchString(line) {
			return nil, errMalformed
		}
	}
	if slices.ContainsFunc(lines[signature+1:len(lines)-1], func(line string) bool { return !armorLine().MatchString(line) }) {
		return nil, errMalformed
	}
	return lines[blank+1 : signature], nil
}

// Refusal returns the response that refuses every update, with the reason that git is to
// show beside each. It returns nil if the client has not asked for such a report.
func (h *Head) Refusal(reason func(Update) string) []byte {
	if !slices.Contains(h.capabilities, "report-status") && !slices.Contains(h.capabilities, "report-status-v2") {
		return nil
	}
	report := appendPacket(nil, "unpack ok\n")
	for _, update := range h.Updates {
		report = appendPacket(report, fmt.Sprintf("ng %.4000s %.4000s\n", update.Ref, reason(update)))
	}
	report = append(report, "0000"...)
	if !slices.Contains(h.capabilities, "side-band-64k") {
		return report
	}
	var banded []byte
	for part := range slices.Chunk(report, 32<<10) {
		banded = appendPacket(banded, "\x01"+string(part))
	}
	return append(banded, "0000"...)
}

func appendPacket(packets []byte, content string) []byte {
	return fmt.Appendf(packets, "%04x%s", len(content)+4, content)
}
