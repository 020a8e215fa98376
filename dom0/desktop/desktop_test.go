package desktop

import (
	"errors"
	"os"
	"testing"

	"qubicle/dom0/prompt"
	"qubicle/qrexec-services/approve"
	"qubicle/vm-side/git/gittest"
)

func TestOnlyAClearYesInAWindowAllows(t *testing.T) {
	for _, c := range []struct {
		name, zenity, kdialog string
		want                  approve.Answer
		err                   error
	}{
		{name: "zenity allows", zenity: "exit 0", want: approve.Once},
		{name: "zenity allows for the run", zenity: "echo For this run; exit 1", want: approve.ForRun},
		{name: "a refusal is not asked again", zenity: "exit 1", kdialog: "echo Once", want: approve.Deny},
		{name: "a crash", zenity: "kill -9 $$", want: approve.Deny},
		{name: "kdialog succeeds with Deny", kdialog: "echo Deny", want: approve.Deny},
		{name: "kdialog takes over", zenity: "echo cannot open display >&2; exit 1", kdialog: "echo Once", want: approve.Once},
		{name: "kdialog gets escaped text", kdialog: `case $6 in *'&lt;b&gt;&#92;n'*) echo Once; esac`, want: approve.Once},
		{name: "no program", want: approve.Deny, err: prompt.ErrNobody},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv("PATH", dir)
			t.Setenv("DISPLAY", "none")
			t.Setenv("DBUS_SESSION_BUS_ADDRESS", "unix:path="+dir+"/absent")
			for name, script := range map[string]string{"zenity": c.zenity, "kdialog": c.kdialog} {
				if script != "" {
					gittest.Must(t, os.WriteFile(dir+"/"+name, []byte("#!/bin/sh\n"+script), 0o700))
				}
			}
			got, err := Show(t.Context(), prompt.Prompt{Title: "Sign?", Body: `<b>\n`, Lasting: true})
			if got != c.want || !errors.Is(err, c.err) {
				t.Errorf("got %s and %v, want %s and %v", got, err, c.want, c.err)
			}
		})
	}
}
