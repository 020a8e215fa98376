package configfile

import (
	"fmt"
	"strings"
)

// Suggest names the choice that typed is probably a misspelling of, or else lists all choices.
func Suggest(typed string, choices []string) string {
	best, limit := "", 2+len(typed)/6
	for _, choice := range choices {
		if d := Distance(strings.ToLower(typed), strings.ToLower(choice)); d <= limit && d < len(choice) {
			best, limit = choice, d-1
		}
	}
	if best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "the choices are " + strings.Join(choices, ", ")
}

// Distance counts the insertions, deletions and replacements that turn a into b.
func Distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal, row[j+1] = row[j+1], min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
