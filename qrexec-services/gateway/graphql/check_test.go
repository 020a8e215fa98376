package graphql

import (
	"fmt"
	"strings"
	"testing"
)

var variables = map[string]any{
	"owner": "acme", "name": "app",
	"open":  map[string]any{"repositoryId": "R", "headRefName": "agent/a", "title": "t"},
	"close": map[string]any{"pullRequestId": "P", "state": "CLOSED"},
}

// outcomes has each query with its needs, or with a part of its refusal.
var outcomes = map[string]string{
	`query Q($owner: String!) {repository(owner: $owner, name: "app") {pullRequests(first: 9) {nodes {...f}}}} fragment f on PullRequest {title author {login}}`: "{[acme/app] []   }",
	`{a: repository(owner: "a", name: "b") {id} b: node(id: "N") {... on PullRequest {body}}}`:                                                                   "{[a/b] [N]   }",
	`mutation($open: X!) {createPullRequest(input: $open) {pullRequest {url}}}`:                                                                                  "{[] []  R agent/a}",
	`query($other: String = "acme") {repository(owner: $other, name: $name) {id}}`:                                                                               "{[/app] []   }",
	`{repository(owner: $owner, name: $name) {...a}} fragment a on Repository {...a}`:                                                                            "{[acme/app] []   }",

	`{repository: search(query: "a") {nodes {id}}}`:                                                                "it asks for search",
	`{repository(owner: $owner, name: $name) {owner {repositories {nodes {name}}}}}`:                               "it asks for repositories",
	`{repository(owner: $owner, name: $name) {...a parent {...a}}} fragment a on Repository {labels {nodes {id}}}`: "it asks for labels",
	`{repository(owner: $owner, name: $name) {tempCloneToken}}`:                                                    "it asks for tempCloneToken",
	`{...a} fragment a on Query {viewer {login}}`:                                                                  "a fragment at its top",
	`mutation {mergePullRequest(input: $close) {clientMutationId}}`:                                                "it calls mergePullRequest",
	`mutation {updatePullRequest(input: $close) {clientMutationId}}`:                                               `it sets "state"`,
	`mutation {createPullRequest(input: $open) {id} b: createPullRequest(input: $open) {id}}`:                      "nor a single mutation",
	`query A {viewer {login}} mutation B {createPullRequest(input: $open) {id}}`:                                   "does not read",
	`{repository(owner: "acme", owner: "other", name: "app") {id}}`:                                                "does not read",
	`{repository(owner: """acme""", name: "app") {id}}`:                                                            "does not read",
	"{viewer {login} # }\n}":                  "does not read",
	`{viewer @skip(if: true) {login}}`:        "does not read",
	"{viewer" + strings.Repeat("{owner", 100): "does not read",
}

func TestCheck(t *testing.T) {
	for query, want := range outcomes {
		needs, err := Request{query, variables}.Check()
		got := fmt.Sprint(needs)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s gives %q, want %q", query, got, want)
		}
	}
}

func FuzzCheck(f *testing.F) {
	for query := range outcomes {
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, query string) {
		needs, err := Request{query, variables}.Check()
		isMutation := strings.HasPrefix(strings.TrimLeft(query, " \t\r\n,"), "mutation")
		if err == nil && (isMutation && needs.Opens+needs.Changes == "" || strings.ContainsAny(query, "\\\x00")) {
			t.Errorf("%q passes with %+v", query, needs)
		}
	})
}
