package project

import (
	"strings"
	"testing"

	"qubicle/vm-side/sandbox/container"
)

func FuzzAnImageIsNoFolderAndNoOption(f *testing.F) {
	for _, seed := range []string{"\ufeff// c\r\n{\"image\": \"a/b:1\",}", `{"image": "/"}`, `{"image": "--privileged"}`, `{"build": {}}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if image, err := imageOf(text); err == nil && (image == "" || container.IsFolder(image) || strings.ContainsAny(image[:1], "-.") || strings.ContainsAny(image, " \n,=")) {
			t.Errorf("%q gave %q", text, image)
		}
	})
}
