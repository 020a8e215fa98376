package personal

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/configfile"
	"qubicle/internal/failure"
	"qubicle/internal/pattern"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/hosts"
	"qubicle/qrexec-services/provider"
	"qubicle/vm-side/agentfile"
)

// The keys under which the agents have a server's address, its headers and its variables.
var (
	addressKeys  = []string{"url", "httpUrl"}
	headerKeys   = []string{"headers", "http_headers"}
	variableKeys = []string{"env", "environment"}
	// remoteKeys are the others that a remote server keeps, since any unknown one might be a part of its login.
	remoteKeys = []string{"type", "enabled", "timeout", "trust", "enabled_tools", "disabled_tools", "includeTools", "excludeTools", "startup_timeout_sec", "tool_timeout_sec", "exposure"}
)

// OwnServers returns the user's MCP servers for the agent, by name.
func (s *Search) OwnServers() (agentfile.Table, error) {
	servers := agentfile.Table{}
	for _, place := range s.Agent.MCPTables {
		settings, err := s.readSettings(place[0])
		if err != nil {
			return nil, err
		}
		keys := slices.Clone(place[1:])
		if i := slices.Index(keys, "${project}"); i >= 0 {
			keys[i] = s.Project
		}
		table, _ := agentfile.Get(settings, keys...).(agentfile.Table)
		maps.Copy(servers, table)
	}
	return servers, nil
}

// addServers puts the named servers into the agent's settings, and returns the remote ones that the profile has no table for.
func (s *Search) addServers() (map[string]gatewayproto.Server, error) {
	if len(s.Agent.MCPServers) == 0 {
		return nil, nil
	}
	own, err := s.OwnServers()
	if err != nil {
		return nil, err
	}
	remote, place := map[string]gatewayproto.Server{}, s.Agent.MCPTables[0]
	for _, name := range s.Agent.MCPServers {
		server, exists := own[name].(agentfile.Table)
		if !exists {
			return nil, failure.Hint(fmt.Errorf("agent.%s: mcp_servers names %s, which %s does not have", s.Agent.Name, untrusted.Name(name), place[0]),
				"%s", configfile.Suggest(name, slices.Sorted(maps.Keys(own))))
		}
		if i := slices.IndexFunc(addressKeys, func(key string) bool { return server[key] != nil }); i >= 0 {
			server, err = s.throughGateway(name, server, addressKeys[i], remote)
		} else {
			server, err = s.withoutVariables(name, server)
		}
		if err != nil {
			return nil, fmt.Errorf("the MCP server %s: %w", untrusted.Name(name), err)
		}
		settings := map[string]agentfile.Table{}
		maps.Copy(settings, s.Agent.Settings)
		settings[place[0]] = agentfile.Set(settings[place[0]], server, append(slices.Clone(place[1:]), name)...)
		s.Agent.Settings, s.Agent.Custom = settings, true
	}
	return remote, nil
}

// withoutVariables is for a server that starts in the guest. It keeps only the variables that the profile's env names too.
func (s *Search) withoutVariables(name string, server agentfile.Table) (agentfile.Table, error) {
	server = maps.Clone(server)
	var leftOut []string
	for _, key := range variableKeys {
		if variables, has := server[key].(agentfile.Table); has {
			maps.DeleteFunc(variables, func(variable string, _ any) bool {
				isNamed := slices.ContainsFunc(s.Profile.Env, func(entry config.Assignment) bool { return entry.Name() == variable })
				if !isNamed {
					leftOut = append(leftOut, untrusted.Name(variable))
				}
				return !isNamed
			})
		}
	}
	slices.Sort(leftOut)
	if len(leftOut) > 0 {
		s.Say(fmt.Sprintf("the MCP server %s starts without %s; to let the agent read those too, name them in env", untrusted.Name(name), strings.Join(leftOut, ", ")))
	}
	if text, err := agentfile.Encode("", server); err != nil || s.HoldsKey(".json", text) || s.holdsSecret(".sh", []byte(words(server["command"])+words(server["args"]))) {
		return nil, failure.Hint(errors.New("its arguments seem to hold a secret, which the agent could read"),
			"give the secret in a variable that env names, or define the server under [agent.%s.settings]", s.Agent.Name)
	}
	return server, nil
}

// words joins arguments so that an option and its value look like a setting.
func words(value any) string {
	list, _ := value.([]any)
	var text strings.Builder
	for _, word := range list {
		fmt.Fprint(&text, word, "=")
	}
	return text.String()
}

var (
	notInAPIName = pattern.Lazy(`[^a-zA-Z0-9_-]`)
	// variable is how the agents refer to one: as ${NAME}, ${NAME:-default}, $NAME or {env:NAME}.
	variable = pattern.Lazy(`\$\{(\w+)(?::-([^}]*))?\}|\{env:(\w+)\}|\$(\w+)`)
)

func expand(value any) string {
	text, _ := value.(string)
	return variable().ReplaceAllStringFunc(text, func(reference string) string {
		match := variable().FindStringSubmatch(reference)
		return cmp.Or(os.Getenv(match[1]+match[3]+match[4]), match[2])
	})
}

// throughGateway returns a remote server as the guest gets it, and adds what the gateway needs to remote.
func (s *Search) throughGateway(name string, server agentfile.Table, addressKey string, remote map[string]gatewayproto.Server) (agentfile.Table, error) {
	api := provider.MCPPrefix + notInAPIName().ReplaceAllString(name, "-")
	inGuest := maps.Clone(server)
	maps.DeleteFunc(inGuest, func(key string, _ any) bool { return !slices.Contains(remoteKeys, key) })
	inGuest[addressKey] = "${" + api + "}" + provider.MCPPath
	s.Agent.APIs = append(slices.Clip(s.Agent.APIs), api)
	table := fmt.Sprintf("[profile.%s.gateway.api.%s]", s.Profile.Name, api)
	if server["type"] == "sse" {
		return nil, failure.Hint(errors.New("the gateway does not carry the old transport sse"), "use the server's address for http")
	} else if _, hasTable := s.Profile.Gateway.API[api]; hasTable {
		return inGuest, nil
	} else if s.GatewayIsElsewhere {
		s.Say(fmt.Sprintf("the MCP server %s works only if the gateway qube has %s, with its upstream and its key", untrusted.Name(name), table))
		return inGuest, nil
	}
	headers := map[string]string{}
	for _, key := range headerKeys {
		own, _ := server[key].(agentfile.Table)
		for header, value := range own {
			headers[header] = expand(value)
		}
	}
	fromEnvironment, _ := server["env_http_headers"].(agentfile.Table)
	for header, variable := range fromEnvironment {
		headers[header] = os.Getenv(fmt.Sprint(variable))
	}
	if variable, has := server["bearer_token_env_var"].(string); has {
		headers["Authorization"] = "Bearer " + os.Getenv(variable)
	}
	found := gatewayproto.Server{Upstream: expand(server[addressKey])}
	if _, err := hosts.ParseUpstream(found.Upstream); err != nil {
		return nil, failure.Hint(errors.New("the gateway takes only an https or a local address, with no query and no password"), "give its key in a header")
	}
	for header, value := range headers {
		key, isBearer := strings.CutPrefix(value, "Bearer ")
		found.Header, found.Key = header, strings.TrimSpace(key)
		if found.Key == "" {
			return nil, failure.Hint(fmt.Errorf("its header %s is empty", untrusted.Name(header)), "export the variable that its settings name for that")
		} else if len(headers) > 1 || isBearer != strings.EqualFold(header, "Authorization") {
			return nil, failure.Hint(errors.New("the gateway can add one header with a key or a bearer token, and this has more or another kind"),
				"give it upstream and a key under %s", table)
		}
	}
	remote[api] = found
	return inGuest, nil
}
