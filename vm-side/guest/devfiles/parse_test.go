package devfiles

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"qubicle/vm-side/devcontainer"
)

func parse(files map[string]string) (devcontainer.Config, error) {
	return Parse(func(name string) (string, error) {
		if text, exists := files[name]; exists {
			return text, nil
		}
		return "", fmt.Errorf("%s: %w", name, ErrNotSent)
	}, ".devcontainer.json", "shop")
}

func TestComposeFilesAreReadAsComposeReadsThem(t *testing.T) {
	c, err := parse(map[string]string{
		".devcontainer.json": `{"dockerComposeFile": ["a.yaml", "b.yaml"], "service": "app"}`,
		".env":               "FROM_DOT=dot\nEMPTY=",
		"one.env":            "ONE=1\n",
		"api/Dockerfile":     "FROM scratch",
		"a.yaml": `x-shared: &shared {image: db}
services:
  app:
    build: ./api
    env_file: one.env
    environment: [FROM_DOT, "A=${UNSET:-${FROM_DOT}}", "B=${FROM_DOT:-${UNSET}}", "C=${EMPTY-x}${EMPTY:-y}$$", "D=${FROM_DOT:+set}"]
    depends_on: {migrate: {condition: service_completed_successfully}}
  migrate: {<<: *shared, depends_on: [db], command: 'sh -c "a b"', entrypoint: []}
  db: {image: "db:1.10", volumes: [./a.sql:/a.sql], healthcheck: {test: [CMD-SHELL, ready]}}
  tools: {image: tools, profiles: [tools]}`,
		"b.yaml": `services:
  app: {build: {target: dev}, env_file: [{path: absent.env, required: false}], environment: {E: 1.10}}
  db: {volumes: [./b.sql:/b.sql]}`,
	})
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintln(c.Image.Recipe.Context, c.Image.Recipe.Target, c.Settings.Env)
	for _, s := range c.Services {
		got += fmt.Sprintf("%s %s %q %q %t %t %v\n", s.Sidecar.Name, s.Image.Recipe.Image, s.Sidecar.Command, s.Sidecar.Ready, s.Sidecar.Entrypoint != nil, s.Sidecar.Completes, s.Image.Inputs)
	}
	const want = `api dev [A=dot B=dot C=y$ D=set E=1.10 FROM_DOT=dot ONE=1]
db db:1.10 [] ["/bin/sh" "-c" "ready"] false false [a.sql b.sql]
migrate db ["sh" "-c" "a b"] [] true true []
`
	if got != want || !strings.Contains(strings.Join(c.Notices, "\n"), "skipped services.tools") {
		t.Errorf("got\n%s%q\nwant\n%s", got, c.Notices, want)
	}
}

func TestACommentEndsAtAnyLineEnd(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		c, err := parse(map[string]string{".devcontainer.json": "{ // note" + end + `"image": "a"} // end`})
		if err != nil || c.Image.Recipe.Image != "a" {
			t.Errorf("%q: got %q, %v", end, c.Image.Recipe.Image, err)
		}
	}
}

func TestMistakesNameTheFileAndTheKey(t *testing.T) {
	for text, want := range map[string]string{
		`{"image": }`:                           ".devcontainer.json is not a JSON object: line 1",
		`{}`:                                    "image is missing",
		`{"image": ["a"]}`:                      "image must be text",
		`{"image": "a", "containerEnv": "A=1"}`: "containerEnv must hold keys and values",
		`{"image": "a", "remoteEnv": {"A=": ""}}`:            `remoteEnv cannot set the variable "A="`,
		`{"dockerComposeFile": []}`:                          "dockerComposeFile names no file",
		`{"dockerComposeFile": "bad.yaml"}`:                  "bad.yaml: while parsing a flow node at line 1",
		`{"dockerComposeFile": "good.yaml", "service": "b"}`: `good.yaml has no service "b"`,
	} {
		_, err := parse(map[string]string{".devcontainer.json": text, "bad.yaml": "a: [", "good.yaml": "services: {a: {image: a}}"})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestABuildSeesWhatItsDockerfileNames(t *testing.T) {
	for dockerfile, want := range map[string]string{
		"FROM a\nRUN echo COPY x y":                                          "",
		"copy --chown=1 a b* \\\n# note\n  ../c /d":                          "app/a app/b* app/c",
		`ADD ["with space", "/d"]` + "\nADD https://example.com/a /":         "app/with space",
		"RUN <<EOF\nCOPY a b\nEOF\nCOPY <<EOF c /d/\ntext\nEOF":              "app/c",
		"# escape=`\nCOPY a `\n b /d":                                        "app/a app/b",
		"RUN --mount=from=build,target=/b true":                              "",
		"COPY --from=build /a /b":                                            "",
		"RUN --mount=type=cache,target=/c --mount=src=go.mod,target=/m true": "app/go.mod",
		"RUN --mount=type=bind,target=/src true":                             "app",
	} {
		if got := strings.Join(inputsOf(dockerfile, "app")[2:], " "); got != want {
			t.Errorf("%q: got %q, want %q", dockerfile, got, want)
		}
	}
}

func TestABuildSeesItsWholeContextWhenInDoubt(t *testing.T) {
	for name, dockerfile := range map[string]string{
		"a variable":   "COPY a /\nCOPY $NAME /",
		"a mistake":    "COPY a /\nRUN <<EOF",
		"a long line":  "RUN " + strings.Repeat("a", maxFile/2) + "\nCOPY a /",
		"many sources": strings.Repeat("COPY a /\n", devcontainer.MaxInputs),
		"deep nesting": strings.Repeat("ONBUILD \\\n", maxFile/10) + "COPY a /",
	} {
		if got := inputsOf(dockerfile, "app"); len(got) != 1 || got[0] != "app" {
			t.Errorf("%s gives %q, want the whole context", name, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`{"dockerComposeFile": "c", "service": "a", "features": {"./x": "1"}}`, "services: {a: {build: ., volumes: [./a:/b], environment: ['A=${B:-${C}}']}}")
	f.Fuzz(func(t *testing.T, json, other string) {
		c, _ := Parse(func(name string) (string, error) {
			if !filepath.IsLocal(name) {
				t.Errorf("it read %q", name)
			}
			return map[bool]string{true: json, false: other}[strings.HasSuffix(name, ".json")], nil
		}, ".devcontainer.json", "shop")
		for _, input := range c.Image.Inputs {
			if !filepath.IsLocal(input) {
				t.Errorf("it asks for %q", input)
			}
		}
	})
}

func TestTheProjectIsWhereTheDevContainerExpectsIt(t *testing.T) {
	const compose = `"dockerComposeFile": "dev/compose.yaml", "service": "app", `
	for _, c := range []struct{ keys, volume, want string }{
		{``, "", "/workspaces/shop  false"},
		{`"workspaceFolder": "/src/${localWorkspaceFolderBasename}",`, "", "/src/shop  true"},
		{`"workspaceFolder": "/workspaces/shop/api",`, "", "/workspaces/shop api true"},
		{`"workspaceMount": "source=${localWorkspaceFolder},target=/w,type=bind", "workspaceFolder": "/w/api",`, "", "/w api true"},
		{`"workspaceMount": "source=${localWorkspaceFolder}/api,target=/w,type=bind", "workspaceFolder": "/w",`, "", "/workspaces/shop api true"},
		{`"workspaceFolder": "/etc",`, "", "/workspaces/shop  false"},
		{compose + `"workspaceFolder": "/app/api",`, "..:/app:cached", "/app api true"},
		{compose + `"workspaceFolder": "/all/shop",`, "../..:/all", "/all/shop  true"},
		{compose + `"workspaceFolder": "/app",`, "../api:/app', '..:/repo", "/repo api true"},
		{compose, "..:/app", "/app  false"},
	} {
		found, err := parse(map[string]string{
			".devcontainer.json": `{` + c.keys + `"image": "a", "containerEnv": {"A": "${containerWorkspaceFolder}"}}`,
			"dev/compose.yaml":   "services: {app: {image: a, volumes: ['" + c.volume + "']}}",
		})
		s := found.Settings
		if got := fmt.Sprint(s.Folder, " ", s.Subfolder, " ", s.StartsThere); err != nil || got != c.want || s.Env[0] != "A="+filepath.Join(s.Folder, s.Subfolder) {
			t.Errorf("%s: got %s, %v, %v; want %s", c.keys, got, s.Env, err, c.want)
		}
	}
}

func TestALockFileGivesFeaturesTheirDigests(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	files := map[string]string{".devcontainer.json": `{"image": "a", "features": {"example.com/A:1": {}}}`, ".devcontainer-lock.json": `{"features": {"example.com/A:1": {"integrity": "` + digest + `"}}}`}
	if c, err := parse(files); err != nil || c.Image.Recipe.Locked["example.com/a:1"] != digest {
		t.Errorf("got %v, %v", c.Image.Recipe.Locked, err)
	}
	files[".devcontainer-lock.json"] = `{"features": {"example.com/A:1": {"integrity": "latest"}}}`
	if _, err := parse(files); err == nil || !strings.Contains(err.Error(), "integrity is not sha256") {
		t.Errorf("got %v", err)
	}
}
