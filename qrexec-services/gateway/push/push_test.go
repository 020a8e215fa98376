package push

import (
	"bufio"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	zero, one = strings.Repeat("0", 40), strings.Repeat("1", 40)
	good, bad = zero + " " + one + " refs/heads/a", zero + " " + one + " refs/heads/main"
)

func packets(lines ...string) string {
	var all []byte
	for _, line := range lines {
		all = appendPacket(all, line)
	}
	return string(all) + "0000"
}

func certificate(header string, rest ...string) string {
	return packets(slices.Concat([]string{"push-cert\x00report-status", header, "\n", good + "\n", firstArmor[0] + "\n"}, rest, []string{"push-cert-end\n"})...)
}

const version = "certificate version 0.1\n"

var pushes = map[string]string{
	packets(): "[] false",
	packets("shallow "+one, good+"\x00 a", one+" "+zero+" refs/heads/b\n") + "PACK": "[{refs/heads/a  " + one + "} {refs/heads/b " + one + " }] false",
	packets(good+"\x00push-options") + packets("merge"):                             "[{refs/heads/a  " + one + "}] true",
	certificate(version, "AAAA\n"):                                                  "[{refs/heads/a  " + one + "}] false",
	certificate("push-option merge\n"):                                              "[{refs/heads/a  " + one + "}] true",

	packets(good, bad+"\x00push-options"):              "not the update of a ref",
	packets(good + "\n" + bad):                         "not the update of a ref",
	packets(good, good):                                "not the update of a ref",
	packets(good + "/../main"):                         "not the update of a ref",
	packets(good) + packets(bad):                       "something other than a pack",
	"0001" + packets(good):                             "not the length",
	packets(good)[:30]:                                 "ends within",
	packets(slices.Repeat([]string{good}, 1001)...):    "more than 1000",
	packets(slices.Repeat([]string{good}, 20000)...):   "take more than",
	certificate(version, bad+"\n", firstArmor[0]+"\n"): "malformed",
	certificate(version + "\n" + bad + "\n"):           "malformed",
	certificate(version, "push-cert-end\n", bad+"\n"):  "malformed",
}

func TestRead(t *testing.T) {
	for body, want := range pushes {
		head, err := Read(bufio.NewReader(strings.NewReader(body)))
		if err != nil && !strings.Contains(err.Error(), want) || err == nil && fmt.Sprint(head.Updates, " ", head.HasOptions) != want {
			t.Errorf("%.300q: got %+v and %v, want %s", body, head, err, want)
		}
	}
}

// FuzzRead checks that nothing in an accepted head looks like an update that was not reported.
func FuzzRead(f *testing.F) {
	for body := range pushes {
		f.Add(body[:min(len(body), 1000)])
	}
	lookalike := regexp.MustCompile(`^` + id + ` ` + id + ` (refs/[^\x00\n]*)`)
	f.Fuzz(func(t *testing.T, body string) {
		rest := bufio.NewReader(strings.NewReader(body))
		head, err := Read(rest)
		if err != nil {
			return
		}
		if tail, _ := io.ReadAll(rest); string(head.Raw)+string(tail) != body {
			t.Error("bytes were lost")
		}
		lines, _ := new(Head).readPackets(strings.NewReader(body))
		for _, packet := range lines {
			line, _, _ := strings.Cut(packet, "\x00")
			for line := range strings.Lines(line) {
				if match := lookalike.FindStringSubmatch(line); match != nil && !slices.ContainsFunc(head.Updates, func(u Update) bool { return u.Ref == match[1] }) {
					t.Errorf("%q was not reported", match[1])
				}
			}
		}
	})
}

func TestOnlyTheServersReportAcceptsAnUpdate(t *testing.T) {
	head, err := Read(bufio.NewReader(strings.NewReader(packets(good+"\x00report-status side-band-64k", bad))))
	if err != nil {
		t.Fatal(err)
	}
	report := packets("unpack ok\n", "ng refs/heads/main exists\n", "ok refs/heads/a\n")
	got := head.Accepted([]byte(packets("\x02"+packets("ok refs/heads/main\n"), "\x01"+report[:30], "\x01"+report[30:])))
	if len(got) != 1 || got[0].Ref != "refs/heads/a" {
		t.Errorf("got %v", got)
	}
}

func FuzzAccepted(f *testing.F) {
	f.Add([]byte(packets("\x01" + packets("ok refs/heads/a\n"))))
	f.Fuzz(func(t *testing.T, report []byte) {
		head := Head{Updates: []Update{{Ref: "refs/heads/a"}}}
		if len(head.Accepted(report)) > 0 && !strings.Contains(string(report), "ok refs/heads/a") {
			t.Errorf("%q accepts it", report)
		}
		head.capabilities = []string{"side-band-64k"}
		head.Accepted(report)
	})
}
