package failure

import (
	"errors"
	"io"
	"strings"
	"testing"
)

func TestStatus(t *testing.T) {
	for want, err := range map[int]error{
		0:       WithStatus(0, nil),
		1:       io.EOF,
		3:       WithStatus(3, nil),
		Refused: Hint(WithStatus(Refused, io.EOF), "retry"),
		Timeout: WithStatus(Timeout, WithStatus(Refused, io.EOF)),
	} {
		if got := Status(err, 1); got != want {
			t.Errorf("%v: got %d, want %d", err, got, want)
		}
	}
	if err := Hint(WithStatus(2, io.EOF), "retry"); !errors.Is(err, io.EOF) {
		t.Errorf("%v does not wrap its cause", err)
	}
}

func TestPrint(t *testing.T) {
	for message, want := range map[string]string{
		"":                                "",
		"bad \x1b[2Jname\n":               "q: bad \\x1b[2Jname\n",
		Hint(io.EOF, "add %d", 2).Error(): "q: EOF\n  hint: add 2\n",
	} {
		var got strings.Builder
		Print(&got, "q", message)
		if got.String() != want {
			t.Errorf("got %q, want %q", got.String(), want)
		}
	}
}
