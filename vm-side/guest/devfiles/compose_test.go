package devfiles

import (
	"fmt"
	"strings"
	"testing"

	"qubicle/vm-side/devcontainer"
)

// parseWith reads a.yaml and then b.yaml, either of which may be left out, for the service app.
func parseWith(files map[string]string) (devcontainer.Config, error) {
	files[".devcontainer.json"] = `{"dockerComposeFile": ["a.yaml", "b.yaml"], "service": "app"}`
	for _, name := range []string{"a.yaml", "b.yaml"} {
		files[name] += ""
	}
	return parse(files)
}

func TestALaterComposeFileOverridesAnEarlierOne(t *testing.T) {
	c, err := parseWith(map[string]string{
		"Dockerfile": "FROM scratch",
		"a.yaml": `services:
  app: {build: {args: [A=1, B=1]}, environment: {A: 0123, B: 1}, depends_on: [db], ports: ["1:1"]}
  db: {image: db, command: [one], volumes: [./a:/data], healthcheck: {test: [CMD, one]}}
  cache: {image: cache}`,
		"b.yaml": `services:
  app: {build: {args: {B: 2}}, environment: [B=2], depends_on: [cache], ports: !reset null}
  db: {command: two 'and three', volumes: [./b:/data], healthcheck: {test: [CMD, two]}}`,
	})
	if err != nil || len(c.Services) != 2 {
		t.Fatal(c.Services, err)
	}
	db := c.Services[1]
	got := fmt.Sprintf("%v %v %q %v %v %q", c.Image.Recipe.Args, c.Settings.Env, db.Sidecar.Command, db.Sidecar.Ready, db.Image.Recipe.Copy, c.Notices)
	const want = `map[A:1 B:2] [A=0123 B=2] ["two" "and three"] [two] map[/data:b] []`
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestComposeGetsNothingFromTheHost(t *testing.T) {
	t.Setenv("TOKEN", "secret")
	c, err := parseWith(map[string]string{
		".env":    "DOT=<$TOKEN>\nTOKEN\n",
		"app.env": "FILE=<${TOKEN}>$DOT\nTOKEN\n",
		"a.yaml": `services:
  app:
    image: app
    env_file: app.env
    environment: [TOKEN, "TEXT=<${TOKEN}>"]
    ports: ["${PORT:?}:80"]`,
	})
	got := fmt.Sprintln(c.Settings.Env, err) + strings.Join(c.Notices, "\n")
	const want = `[FILE=<><> TEXT=<>] <nil>
a.yaml and b.yaml: skipped services.app.ports
a.yaml and b.yaml gets none of your variables, and asks for TOKEN; env in the profile passes one to the command`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestMistakesInComposeFilesAreNamed(t *testing.T) {
	for _, c := range []struct{ app, override, want string }{
		{"{image: a, env_file: ../a.env}", "", `services.app.env_file names "../a.env", which is not inside the project`},
		{"{image: a, env_file: absent.env}", "", "absent.env: it is not among the files that are sent"},
		{"{image: a, env_file: bad.env}", "", "bad.env has a line that is not NAME=value"},
		{"{image: '${TAG:?choose one}'}", "", "required variable TAG is missing a value: choose one\nhint: variables come only from a .env"},
		{"{image: '${'}", "", "Invalid template"},
		{"{image: a, environment: {A: [b]}}", "", "services.app.environment.A must be text"},
		{"{image: a, depends_on: [absent]}", "", `has no service "absent"`},
		{"{build: /}", "", `services.app.build.context names "/", which is not inside the project`},
		{"{image: a}", `services: {db: {image: a, command: "a 'b"}}`, "services.db.command has a quote that is not closed"},
		{"{image: a}", "include: [/etc/passwd]", `b.yaml: include.path names "/etc/passwd", which is not inside the project`},
		{"{image: a}", "include: ['oci://example.com/a']", "which is not inside the project"},
		{"{image: a}", "include: [b.yaml]", "b.yaml includes itself"},
		{"{extends: {file: ../a.yaml, service: a}}", "", `services.app.extends.file names "../a.yaml", which is not inside the project`},
		{"{extends: {file: a.yaml, service: app}}", "", `the service "app" of a.yaml extends itself`},
		{"{extends: base}", "", `extends "base", which a.yaml does not have`},
		{"{image: '$IMAGE'}", "", "image is empty, because none of your variables is passed, such as IMAGE"},
		{"{image: a}", "services: [app]", "b.yaml: cannot override services"},
		{"{build: }", "services: {app: {build: .}}", "b.yaml overrides a value that has the wrong type"},
		{"{image: a}", "services:\n\tapp: {}", "b.yaml: while scanning for the next token at line 2"},
	} {
		_, err := parseWith(map[string]string{"a.yaml": "services: {app: " + c.app + "}", "b.yaml": c.override, "bad.env": "A='secret"})
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s %s: got %v, want %s", c.app, c.override, err, c.want)
		}
	}
}

func TestComposeFilesThatMultiplyAreRefused(t *testing.T) {
	aliases, variables := "x-0: &a0 [a, a]\n", "V0=aa\n"
	for i := range 60 {
		aliases += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
		variables += fmt.Sprintf("V%d=$V%d$V%[2]d\n", i+1, i)
	}
	extending := "services:\n  s0: {environment: [" + strings.Repeat("a,", 2000) + "]}\n"
	for i := range 500 {
		extending += fmt.Sprintf("  s%d: {extends: s0}\n", i+1)
	}
	long := strings.Repeat("a", maxFile/2)
	app := func(keys string) string { return "services: {app: {image: a, " + keys + "}}" }
	for name, files := range map[string]map[string]string{
		"extends":           {"a.yaml": extending},
		"aliases":           {"a.yaml": aliases},
		"a circle":          {"a.yaml": "x-a: &a [*a]"},
		"a long alias":      {"a.yaml": "x-a: &a " + long + "\nx-b: [" + strings.Repeat("*a,", 100) + "]"},
		"many values":       {"a.yaml": "x-a: [" + strings.Repeat("a,", maxFile/4) + "]"},
		"deep nesting":      {"a.yaml": "x-a: " + strings.Repeat("[", 5000) + strings.Repeat("]", 5000)},
		"variables":         {"a.yaml": app(""), ".env": variables},
		"a long variable":   {"a.yaml": app("user: " + strings.Repeat("$A", 100)), ".env": "A=" + long},
		"many defaults":     {"a.yaml": app("user: '" + strings.Repeat("${A:-a}", 50_000) + "'")},
		"defaults in .env":  {"a.yaml": app(""), ".env": "B=" + strings.Repeat("${A:-a}", 50_000)},
		"many absent files": {"a.yaml": app("env_file: [" + strings.Repeat("{path: a, required: false},", 1000) + "]")},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := parseWith(files); err == nil || !strings.Contains(err.Error(), "is too large once its aliases") {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestALargeComposeFileIsRead(t *testing.T) {
	text := "services:\n  app: {image: app, environment: {\n"
	for i := range 4000 {
		text += fmt.Sprintf("    VARIABLE_%d: '${VALUE:-default}',\n", i)
	}
	c, err := parseWith(map[string]string{"a.yaml": text + "  }}"})
	if err != nil || len(c.Settings.Env) != 4000 {
		t.Errorf("got %d variables and %v", len(c.Settings.Env), err)
	}
}

func TestIncludedAndExtendedFilesKeepTheirOwnFolders(t *testing.T) {
	c, err := parseWith(map[string]string{
		".env": "BOTH=outer", "db/.env": "TAG=17\nBOTH=inner\nBARE=a$$b", "db/db.env": "FILE=db$TAG", "base/app.env": "FILE=base", "base/Dockerfile": "FROM scratch",
		"db/compose.yaml": `services: {db: {image: "db:${TAG}", env_file: db.env, environment: [BARE, "BOTH=$BOTH"], volumes: [{type: bind, source: init, target: /init}, "named:/data"]},
  unused: {profiles: [a], volumes: ["${DATA:?}:/d"]}}`,
		"base/common.yaml": `services:
  first: {build: {args: {A: 1}}, environment: {KEPT: 1, GONE: 1}, env_file: app.env, depends_on: [absent]}
  second: {extends: first, user: dev}`,
		"a.yaml": `include: [db/compose.yaml]
services:
  app:
    extends: {file: base/common.yaml, service: second}
    depends_on: !override [db]
    environment: {GONE: !reset null, TAG: "<$TAG>", BOTH: }`,
		"b.yaml": "x-all: &all [{build: {args: !override {B: 2}}}]\nservices: {app: {<<: *all}}\n---\nservices: {app: {user: !reset null}}",
	})
	if err != nil || len(c.Services) != 1 {
		t.Fatal(c.Services, err)
	}
	app, db := c.Image.Recipe, c.Services[0]
	got := fmt.Sprintf("%s %v %q %v; %s %v %v", app.Context, app.Args, app.ContainerUser, c.Settings.Env, db.Image.Recipe.Image, db.Sidecar.Env, db.Image.Recipe.Copy)
	const want = `base map[B:2] "" [BOTH=outer FILE=base KEPT=1 TAG=<>]; db:17 [BARE=a$b BOTH=outer FILE=db17] map[/init:db/init]`
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
