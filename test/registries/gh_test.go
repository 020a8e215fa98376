//go:build engines

package registries

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// gitHub answers what gh asks about pull requests. It has the agent's as number 1, and a person's as number 2.
type gitHub struct{ mutations harness.Buffer }

func (h *gitHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var call struct {
		Query     string
		Variables map[string]any
	}
	_ = json.NewDecoder(r.Body).Decode(&call)
	pull := func(number any) string {
		return fmt.Sprintf(`{"id": "PR_%[1]v", "number": %[1]v, "url": "https://git.example.com/acme/app/pull/%[1]v", "title": "Number %[1]v", "state": "OPEN", "isDraft": true,
			"baseRefName": "main", "headRefName": %q, "headRepositoryOwner": {"login": "acme"}}`, number, map[bool]string{true: "agent/fix", false: "feature"}[fmt.Sprint(number) == "1"])
	}
	data := ""
	switch has := func(text string) bool { return strings.Contains(call.Query, text) }; {
	case r.URL.Path == "/api/v3/meta":
		fmt.Fprint(w, `{"installed_version": "3.18.0"}`)
		return
	case r.Header.Get("Authorization") != "Bearer "+harness.APIKey:
		w.WriteHeader(http.StatusUnauthorized)
	case r.Method == http.MethodGet && r.URL.RawQuery == "page=2":
		fmt.Fprint(w, `[{"number": 4}]`)
		return
	case r.Method == http.MethodGet:
		w.Header().Set("Link", `<https://`+r.Host+`/api/v3/repositories/77/issues?page=2>; rel="next"`)
		fmt.Fprint(w, `[{"number": 3}]`)
		return
	case strings.HasPrefix(strings.TrimSpace(call.Query), "mutation"):
		fmt.Fprintln(&h.mutations, call.Variables["input"])
		if has("createPullRequest") {
			data = `"createPullRequest": {"pullRequest": ` + pull(1) + `}`
		}
	case has("query PullRequestProjectItems"):
	case has("node(id"):
		data = fmt.Sprintf(`"node": {"repository": {"nameWithOwner": "acme/app"}, %s`, pull(fmt.Sprint(call.Variables["id"])[3:])[1:])
	case has("pullRequest(number"):
		data = `"repository": {"pullRequest": ` + pull(call.Variables["pr_number"]) + `}`
	case has("pullRequests(") && h.mutations.String() == "":
		data = `"repository": {"pullRequests": {"nodes": []}}`
	case has("pullRequests("):
		data = `"repository": {"pullRequests": {"totalCount": 1, "nodes": [` + pull(1) + `]}}`
	case has("repository("):
		const repository = `{"id": "R_1", "name": "app", "owner": {"login": "acme"}, "viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"}}`
		data = map[bool]string{true: `"viewer": {"login": "me"}, "repo_000": `, false: `"repository": `}[has("repo_000")] + repository
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"data": {%s}}`, data)
}

func TestGhOpensAndEditsAPullRequest(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		hub, internet := &gitHub{}, w.WithInternet()
		forge := internet.ServeForge()
		forge.API = hub
		internet.Configure(`[[profile.default.gateway.git]]
			repo = "https://git.example.com/acme/app.git"
			key_file = "~/key"
			push = ["agent/*"]
			pull_requests = true
			[profile.default.gateway.api.issues]
			upstream = "https://git.example.com/api/v3"
			intercept = true
			key_file = "~/key"
			paths = ["GET /repos/acme/app/issues"]`)
		w.Sh(`git init -q; git commit -q --allow-empty -m first; git clone -q --bare . ~/forge/acme/app.git; git remote add origin git@git.example.com:acme/app`)
		out := w.Sh(`PATH=$PATH:$2 qubicle run $L -- sh -ec "$1"`, `git fetch -q; git switch -qc agent/fix; git commit -q --allow-empty -m 'Fix it'; git push -qu origin HEAD
			gh pr create --fill --draft; gh pr edit --title Better --body Why; gh pr ready 2>/dev/null; gh pr view 2 --json title -q .title; gh pr view >/dev/null; gh pr list | cut -f1
			gh api --paginate 'repos/{owner}/{repo}/issues' -q '.[].number'
			fails 1 'the branch feature is not one of those in push' gh pr edit 2 --title Mine
			fails 1 'pull_requests in a gateway.git table allows' gh pr close 1
			fails 1 'it calls addComment' gh pr comment 1 --body /merge
			fails 1 'it reads acme/other' gh pr list -R git.example.com/acme/other
			fails 1 'it asks for repositories' gh api graphql -f query='{viewer {repositories(first: 9) {nodes {name}}}}' >/dev/null
			fails 1 'HTTP 403' gh api user >/dev/null`, clients+":"+harness.Stage+"/bin")
		harness.Equal(t, out, strings.Repeat("https://git.example.com/acme/app/pull/1\n", 2)+"Number 2\n1\n3\n4\n")
		harness.Equal(t, hub.mutations.String(), "map[baseRefName:main body: draft:true headRefName:agent/fix maintainerCanModify:true repositoryId:R_1 title:Fix it]\n"+
			"map[body:Why pullRequestId:PR_1 title:Better]\nmap[pullRequestId:PR_1]\n")
	})
}
