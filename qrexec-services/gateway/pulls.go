package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"qubicle/internal/untrusted"
	"qubicle/internal/version"
	"qubicle/qrexec-services/gateway/graphql"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/hosts"
)

// maxQuery has room for the longest description that a pull request can have.
const maxQuery = 512 << 10

// addForge intercepts the two places at which gh looks for the GraphQL API of a repository's host.
func (g *Gateway) addForge(rule *api) {
	for host, path := range map[string]string{"api." + rule.upstream.Host: "graphql", rule.upstream.Host: "api/graphql"} {
		root := &url.URL{Scheme: rule.upstream.Scheme, Host: host}
		d, err := hosts.Parse(hosts.OfURL(root))
		if err != nil { // an address has no such name
			continue
		}
		var known []*api
		if o := g.origins.at[d.String()]; o != nil {
			known = o.apis
		}
		if i := slices.IndexFunc(known, func(a *api) bool { return a.pulls != nil }); i >= 0 {
			known[i].pulls = append(known[i].pulls, rule)
			continue
		}
		g.origins.add(&api{
			Offer: gatewayproto.Offer{Name: "git"}, upstream: root, intercepted: true, header: "Authorization", pulls: []*api{rule},
			paths: []pathRule{{methods: []string{http.MethodPost}, segments: strings.Split(path, "/")},
				{methods: []string{http.MethodGet}, segments: []string{"api", "v3", "meta"}}}, // the server's version, which needs no key
		}, g.rules)
	}
	g.forges = append(g.forges, rule.upstream.Host)
}

func (a *api) ownerAndName() string {
	return strings.TrimSuffix(strings.Trim(a.upstream.Path, "/"), ".git")
}

// checkGraphQL sends on its own encoding of what it has checked, with the token of the one repository that it is about.
func (x *exchange) checkGraphQL() error {
	var untrustedRequest graphql.Request
	var needs graphql.Needs
	err := x.readBody(maxQuery)
	if err == nil {
		err = json.Unmarshal(x.body, &untrustedRequest)
	}
	if err == nil {
		needs, err = untrustedRequest.Check()
	}
	rules := x.api.pulls
	for i := 0; err == nil && i < len(rules); i++ {
		x.api = &api{Offer: x.api.Offer, upstream: x.api.upstream, intercepted: true, header: x.api.header, key: rules[i].key}
		if refusal := x.checkNeeds(rules[i], needs); refusal == nil {
			x.body, err = json.Marshal(untrustedRequest)
			x.request.Header, x.request.URL.RawQuery, x.request.ContentLength = graphQLHeader(), "", int64(len(x.body))
			x.fields = append(x.fields, "repo", rules[i].upstream.Path, "changes", needs.Changes != "" || needs.Opens != "")
			return err
		} else if i == len(rules)-1 {
			err = refusal
		}
	}
	err = fmt.Errorf("pull_requests in a gateway.git table allows reading, opening and editing that repository's pull requests, and no more: %s", untrusted.Line(err.Error()))
	body, _ := json.Marshal(map[string]string{"message": "qubicle: " + err.Error()})
	return response{err, http.StatusForbidden, "application/json", body}
}

func graphQLHeader() http.Header {
	return http.Header{"Content-Type": {"application/json"}, "Accept": {"application/vnd.github.merge-info-preview+json"}, "User-Agent": {"qubicle/" + version.Version}}
}

func (x *exchange) checkNeeds(rule *api, needs graphql.Needs) error {
	const maxNodes = 4
	for _, name := range needs.Repositories {
		if !strings.EqualFold(name, rule.ownerAndName()) {
			return fmt.Errorf("it reads %.100s", name)
		}
	}
	var found struct {
		Repository struct{ ID string }
		Node       struct {
			Repository        struct{ NameWithOwner string }
			HeadRefName       string
			IsCrossRepository bool
		}
	}
	if needs.Changes != "" {
		needs.Nodes = []string{needs.Changes}
	}
	for i, id := range needs.Nodes {
		found.Node.Repository.NameWithOwner = ""
		err := x.lookUp(`query($id: ID!) {node(id: $id) {... on PullRequest {repository {nameWithOwner} headRefName isCrossRepository}}}`, map[string]any{"id": id}, &found)
		if err != nil || i == maxNodes || !strings.EqualFold(found.Node.Repository.NameWithOwner, rule.ownerAndName()) {
			return cmp.Or(err, fmt.Errorf("%.100s is no pull request of %s", id, rule.ownerAndName()))
		}
	}
	owner, name, _ := strings.Cut(rule.ownerAndName(), "/")
	branch := found.Node.HeadRefName
	if needs.Opens != "" {
		branch = strings.TrimPrefix(needs.Head, owner+":")
		err := x.lookUp(`query($owner: String!, $name: String!) {repository(owner: $owner, name: $name) {id}}`, map[string]any{"owner": owner, "name": name}, &found)
		if err != nil || found.Repository.ID != needs.Opens {
			return cmp.Or(err, errors.New("it opens one in another repository"))
		}
	}
	if needs.Opens+needs.Changes != "" && (found.Node.IsCrossRepository || strings.Contains(branch, ":") || !rule.repo.mayPush("refs/heads/"+branch)) {
		return fmt.Errorf("the branch %.100s is not one of those in push", branch)
	}
	return nil
}

// lookUp asks the forge what an ID stands for.
func (x *exchange) lookUp(query string, variables map[string]any, data any) error {
	body, _ := json.Marshal(graphql.Request{Query: query, Variables: variables}) // it holds only text
	r, err := http.NewRequestWithContext(x.request.Context(), http.MethodPost, x.api.upstream.String()+x.path.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	r.Header = graphQLHeader()
	reply, err := x.gateway.upstream.RoundTrip(x.api.signed(r, &secret{key: x.api.key}))
	if err != nil {
		return errors.New("the forge cannot be reached")
	}
	defer reply.Body.Close()
	if json.NewDecoder(io.LimitReader(reply.Body, maxQuery)).Decode(&struct{ Data any }{data}) != nil || reply.StatusCode != http.StatusOK {
		return fmt.Errorf("the forge has answered the gateway's own question with status %d", reply.StatusCode)
	}
	return nil
}
