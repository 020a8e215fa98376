package graphql

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Request is the body of a call.
type Request struct {
	Query     string         `json:"query"`
	Variables map[string]any `json:"variables,omitempty"`
}

// Needs is what the caller must still check about a request.
type Needs struct {
	// Repositories has the OWNER/NAME of each one that it reads.
	Repositories []string
	// Nodes has the IDs of the pull requests that it reads.
	Nodes []string
	// Changes is the ID of the pull request that it changes. Or else it opens one for the branch Head, in the repository whose ID is Opens.
	Changes, Opens, Head string
}

// place says what may be selected.
type place int

const (
	// inside is the repository. All its plain fields can be read, and these lead further.
	inside place = iota
	// outside is a person, a team, a project or another repository, of which only the name can be read.
	outside
	// schema is the description of the API, which gh reads to learn what the server can do.
	schema
)

func words(text string) []string { return strings.Fields(text) }

var (
	leadsInside = words(`nodes edges node pageInfo pullRequest pullRequests defaultBranchRef baseRef headRef labels milestone comments reviews latestReviews
		reviewRequests reactionGroups files commits commit authors mergeCommit potentialMergeCommit autoMergeRequest pullRequestTemplates
		statusCheckRollup contexts checkRunCountsByState statusContextCountsByState checkSuite workflowRun workflow`)
	leadsOutside = words(`owner parent author user users assignees assignedActors mergedBy enabledBy requestedReviewer headRepository headRepositoryOwner
		projectCards projectItems`)
	names = words(`__typename id databaseId login name nameWithOwner slug title optionId displayName nodes totalCount pageInfo hasNextPage endCursor
		owner organization project column fieldValueByName defaultBranchRef viewerPermission sshUrl isPrivate hasIssuesEnabled hasWikiEnabled description`)
	// inputs has the mutations, each with the keys that it may set. The first is the ID.
	inputs = map[string][]string{
		"createPullRequest":             words("repositoryId headRefName baseRefName title body draft maintainerCanModify"),
		"updatePullRequest":             words("pullRequestId baseRefName title body"),
		"markPullRequestReadyForReview": words("pullRequestId"),
		"convertPullRequestToDraft":     words("pullRequestId"),
	}
)

type checker struct {
	Request
	document
	needs Needs
	// checked has the fragments that have been entered, each with its place.
	checked map[string]bool
}

// Check refuses all that no rule can allow.
func (r Request) Check() (Needs, error) {
	d, err := parse(r.Query)
	c := &checker{Request: r, document: d, checked: map[string]bool{}}
	if err == nil && d.kind != "query" && (d.kind != "mutation" || len(d.operation) != 1) {
		err = errors.New("it is neither a query nor a single mutation")
	}
	for _, s := range d.operation {
		if err == nil && d.kind == "query" {
			err = c.query(s)
		} else if err == nil {
			err = c.mutation(s)
		}
	}
	return c.needs, err
}

func (c *checker) argument(s selection, name string) any {
	if name, isVariable := s.arguments[name].(variable); isVariable {
		return c.Variables[string(name)]
	}
	return s.arguments[name]
}

func text(value any) string {
	text, _ := value.(string)
	return text
}

func (c *checker) query(s selection) error {
	switch s.field {
	case "repository":
		c.needs.Repositories = append(c.needs.Repositories, text(c.argument(s, "owner"))+"/"+text(c.argument(s, "name")))
		return c.walk(s.inner, inside)
	case "node":
		c.needs.Nodes = append(c.needs.Nodes, text(c.argument(s, "id")))
		return c.walk(s.inner, inside)
	case "viewer":
		return c.walk(s.inner, outside)
	case "__type":
		return c.walk(s.inner, schema)
	}
	return fmt.Errorf("it asks for %.60s", cmp.Or(s.field, "a fragment at its top"))
}

func (c *checker) mutation(s selection) error {
	keys := inputs[s.field]
	input, _ := c.argument(s, "input").(map[string]any)
	if keys == nil || text(input[keys[0]]) == "" {
		return fmt.Errorf("it calls %.60s", cmp.Or(s.field, "a fragment"))
	}
	for key, value := range input {
		if value != nil && !slices.Contains(keys, key) {
			return fmt.Errorf("it sets %.60q", key)
		}
	}
	c.needs.Changes, c.needs.Opens, c.needs.Head = text(input["pullRequestId"]), text(input["repositoryId"]), text(input["headRefName"])
	return c.walk(s.inner, inside)
}

func (c *checker) walk(all []selection, at place) error {
	for _, s := range all {
		next, key := at, fmt.Sprint(s.spread, " ", at)
		switch {
		case s.spread != "" && !c.checked[key]:
			c.checked[key], s.inner = true, c.fragments[s.spread]
		case s.field == "", at == schema, at == outside && slices.Contains(names, s.field):
		case at == inside && slices.Contains(leadsOutside, s.field):
			next = outside
		case at == outside, s.inner != nil && !slices.Contains(leadsInside, s.field), strings.Contains(strings.ToLower(s.field), "token"):
			return fmt.Errorf("it asks for %.60s", s.field)
		}
		if err := c.walk(s.inner, next); err != nil {
			return err
		}
	}
	return nil
}
