package devcontainer

import (
	"encoding/json"
	"path"
	"slices"
	"strings"
)

// inputsOf returns patterns for the files of the context that a Dockerfile copies or mounts. A
// build sees no others, so a mistake here can make it fail or run again, but never leave it stale.
func inputsOf(dockerfile, context string) []string {
	inputs := []string{path.Join(context, ".dockerignore"), path.Join(context, ".containerignore")}
	instruction := ""
	for line := range strings.Lines(dockerfile) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "#") || line == "" {
			continue
		}
		start, continues := strings.CutSuffix(line, `\`)
		if len(instruction) > maxFile/16 { // joining it line by line would take long
			return []string{context}
		}
		instruction += " " + start
		if continues {
			continue
		}
		for _, source := range sourcesOf(strings.Fields(instruction)) {
			if strings.ContainsAny(source, `$"'\`) || len(inputs) == maxInputs || len(source) > maxPattern/2 {
				return []string{context}
			}
			inputs = append(inputs, path.Join(context, path.Clean("/"+source)))
		}
		instruction = ""
	}
	return inputs
}

func sourcesOf(words []string) (sources []string) {
	end := 1
	for end < len(words) && strings.HasPrefix(words[end], "--") {
		end++
	}
	if end >= len(words) {
		return nil
	}
	flags, arguments := words[1:end], words[end:]
	startsWith := func(prefix string) func(string) bool {
		return func(text string) bool { return strings.HasPrefix(text, prefix) }
	}
	switch strings.ToUpper(words[0]) {
	case "COPY", "ADD":
		var list []string
		if json.Unmarshal([]byte(strings.Join(arguments, " ")), &list) == nil && len(list) > 0 {
			arguments = list
		}
		if !slices.ContainsFunc(flags, startsWith("--from=")) {
			return slices.DeleteFunc(arguments[:len(arguments)-1], func(source string) bool { return strings.Contains(source, "://") })
		}
	case "RUN":
		for _, flag := range flags {
			options, isMount := strings.CutPrefix(flag, "--mount=")
			fields := strings.Split(options, ",")
			if !isMount || slices.ContainsFunc(fields, startsWith("from=")) || slices.ContainsFunc(fields, startsWith("type=")) && !slices.Contains(fields, "type=bind") {
				continue
			}
			source := "."
			for _, field := range fields {
				if key, value, _ := strings.Cut(field, "="); key == "source" || key == "src" {
					source = value
				}
			}
			sources = append(sources, source)
		}
	}
	return sources
}
