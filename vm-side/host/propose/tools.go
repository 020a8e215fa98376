package propose

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"qubicle/qrexec-services/registry"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/lockfile"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/trust"
)

// tool is a package manager or build tool. No host is written down here: the user's own
// tools say where they download from.
type tool struct {
	kind registry.Kind
	// marks are patterns for the files, at the project's top, that show that the tool is used.
	marks []string
	// caches start with ~/.
	caches []string
	// setup makes the folder installed from the files in inputs.
	installed     string
	setup, inputs []string

	// query prints the tool's settings, and with plainEnv those of a user who has changed none.
	query    []string
	plainEnv []string
	// parse returns the settings, by the name of the variable that sets each.
	parse func(output []byte) map[string]string

	// usual, if set, finds the registries of a tool that cannot be asked.
	usual func(project string) []string

	// address is a pattern that finds the URLs that the tool downloads from, in its first group. It is
	// applied to userFiles, which are below the home folder, and to projectFiles.
	address                 string
	userFiles, projectFiles []string
	// folder is a pattern like address, for the folders of packages that userFiles name.
	folder string
}

const urlGroup = `(https?\\?://[^\s"'<>,)}]+)`

func node(lockFile string, setup, caches, inputs []string) tool {
	return tool{
		kind: registry.Npm, marks: []string{lockFile}, caches: caches, installed: "node_modules", setup: setup,
		inputs: append([]string{"package.json", "*/*/package.json", "*/package.json", lockFile, ".npmrc", "patches"}, inputs...),
		query:  []string{"npm", "config", "get", "registry"}, plainEnv: []string{"npm_config_userconfig=/dev/null", "npm_config_globalconfig=/dev/null/none"},
		parse: func(output []byte) map[string]string {
			return map[string]string{"npm_config_registry": strings.TrimSpace(string(output))}
		},
		address:   `(?:registry|npmRegistryServer|resolved|tarball)["\s:=]+` + urlGroup,
		userFiles: []string{".npmrc", ".yarnrc", ".yarnrc.yml"}, projectFiles: []string{".npmrc", ".yarnrc", ".yarnrc.yml", lockFile},
	}
}

const pythonAddress = `(?m)(?:index[-_]url|find-links|(?:^|\s)-[if]|registry|\{ url|^url)["\s=]+` + urlGroup

// pipDefault finds the index in pip's help, where it stands even if the user has set none.
const pipDefault = `--index-url <url>[^(]*\(default\s+([^)]+)\)`

func python(marks, caches, setup, inputs []string) tool {
	return tool{
		kind: registry.PyPI, marks: marks, caches: caches, installed: ".venv", setup: setup, inputs: inputs,
		query: []string{"python3", "-m", "pip", "install", "--help"}, plainEnv: []string{"PIP_CONFIG_FILE=/dev/null"},
		parse: func(output []byte) map[string]string {
			match := regexp.MustCompile(pipDefault).FindSubmatch(output)
			if match == nil {
				return nil
			}
			return map[string]string{"PIP_INDEX_URL": strings.Join(strings.Fields(string(match[1])), "")} // the help wraps its lines
		},
		address:   pythonAddress,
		userFiles: []string{".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml"}, projectFiles: []string{"requirements*.txt", "uv.lock", "uv.toml", "pyproject.toml"},
	}
}

// tools is in order of preference among those that install the same folder.
var tools = []tool{
	{
		kind: registry.Go, marks: []string{"go.mod", "go.work"},
		query: []string{"go", "env", "-json", "GOMODCACHE", "GOCACHE", "GOPROXY", "GOSUMDB", "GONOSUMDB", "GONOPROXY"}, plainEnv: []string{"GOENV=off"},
		parse: func(output []byte) (settings map[string]string) {
			_ = json.Unmarshal(output, &settings) // a tool that cannot answer proposes nothing
			return settings
		},
	},
	node("pnpm-lock.yaml", []string{"pnpm", "install", "--frozen-lockfile"}, config.ToolCaches["pnpm"], []string{"pnpm-workspace.yaml"}),
	node("yarn.lock", []string{"yarn", "install", "--frozen-lockfile"}, config.ToolCaches["yarn"], []string{".yarnrc", ".yarnrc.yml", ".yarn/releases"}),
	node("package-lock.json", []string{"npm", "ci"}, config.ToolCaches["npm"], nil),
	node("package.json", []string{"npm", "install", "--no-package-lock"}, config.ToolCaches["npm"], nil),
	python([]string{"uv.lock"}, config.ToolCaches["uv"], []string{"uv", "sync", "--frozen", "--no-install-workspace"}, []string{"pyproject.toml", "uv.lock", "uv.toml", ".python-version"}),
	python([]string{"requirements.txt"}, config.ToolCaches["pip"], []string{"sh", "-c", "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt"}, []string{"requirements*.txt", ".python-version"}),
	python([]string{"pyproject.toml", "setup.py"}, config.ToolCaches["pip"], nil, nil),
	{
		kind: registry.Maven, usual: mavenCentral, marks: []string{"pom.xml"}, caches: config.ToolCaches["maven"],
		address:   `(?s)(?:<(?:mirror|repository|pluginRepository)>.*?<url>\s*|distributionUrl=)` + urlGroup,
		userFiles: []string{".m2/settings.xml"}, projectFiles: []string{"pom.xml", ".mvn/wrapper/maven-wrapper.properties"},
	},
	{
		kind: registry.Maven, marks: []string{"build.gradle*", "settings.gradle*"}, caches: config.ToolCaches["gradle"],
		address:   `(?:\b(?:url|uri|maven)[\s=("']+|distributionUrl=)` + urlGroup,
		userFiles: []string{".gradle/init.gradle", ".gradle/init.gradle.kts"}, projectFiles: []string{"build.gradle*", "settings.gradle*", "gradle/wrapper/gradle-wrapper.properties"},
	},
	{
		kind: registry.Cargo, usual: cargoIndexes, marks: []string{"Cargo.toml"}, caches: config.ToolCaches["cargo"],
		address:   `(?:index|registry)\s*=\s*["'](?:sparse\+)?` + urlGroup,
		folder:    `(?m)^\s*(?:directory|local-registry)\s*=\s*["']([^"'\n]+)`,
		userFiles: []string{".cargo/config.toml"}, projectFiles: []string{".cargo/config.toml"},
	},
}

// download is a folder into which a dependency puts the programs that it has downloaded. It is a closed
// list, because an agent can give a dependency the name of any folder.
type download struct {
	// dependency is a pattern for its names, and variable moves the folder.
	dependency, folder, variable string
}

var downloads = []download{
	{"playwright(-core|-go)?", "~/.cache/ms-playwright", "PLAYWRIGHT_BROWSERS_PATH"},
	{"playwright-go", "~/.cache/ms-playwright-go", ""},
	{"puppeteer", "~/.cache/puppeteer", "PUPPETEER_CACHE_DIR"},
	{"cypress", "~/.cache/Cypress", "CYPRESS_CACHE_FOLDER"},
	{"selenium(-webdriver|-java)?", "~/.cache/selenium", "SE_CACHE_PATH"},
	{"electron", "~/.cache/electron", "electron_config_cache"},
	{"prisma", "~/.cache/prisma", ""},
	{"mongodb-memory-server(-core)?", "~/.cache/mongodb-binaries", "MONGOMS_DOWNLOAD_DIR"},
	{"node-gyp", "~/.cache/node-gyp", ""},
	{"go-rod", "~/.cache/rod", ""},
}

// addDownloads adds the folders of the dependencies that a tool's files name.
func (p *Proposal) addDownloads(project *snapshot.Folder, t tool) {
	for _, name := range present(p.Root, slices.Concat(t.marks, t.inputs)) {
		untrustedContent := lockfile.Content(project, name)
		for _, d := range downloads {
			folder := cmp.Or(os.Getenv(d.variable), xdg.Expand(d.folder))
			if !fsutil.Exists(folder) || !regexp.MustCompile(`(?i)\b`+d.dependency+`\b`).Match(untrustedContent) {
				continue
			}
			if filepath.IsAbs(folder) && p.addCache(folder) && os.Getenv(d.variable) != "" {
				add(&p.Env, d.variable+"="+folder)
			}
		}
	}
}

// ask returns the tool's settings. It runs the tool outside the project, whose files could
// change the answer or run code, and finds it by a PATH that no sandbox has written to.
func (t tool) ask(ctx context.Context, project string, env []string) map[string]string {
	if t.query == nil {
		return nil
	}
	searchPath := trust.SearchPath(sandbox.UserPath, project)
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, sandbox.LookPath(t.query[0], searchPath), t.query[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = "/", slices.Concat(env, []string{"PATH=" + searchPath}), time.Second
	output, err := cmd.Output()
	if err != nil {
		return nil
	}
	return t.parse(output)
}
