package acp

// A shape lists the fields of an object that pass, each with what it holds: the name of another shape,
// or one of the rules below. A list may hold the same. Any other field is dropped.
type shape map[string]string

const (
	plain  = " plain"  // a number, a flag, or a string that no editor shows as Markdown
	prose  = " prose"  // a string that an editor may show as Markdown
	file   = " file"   // a path in the project; an object that has another is dropped
	block  = " block"  // a content block, of which only text and images with their own data pass
	entire = " entire" // anything, from the editor
)

// shapes are those of version 1 of the protocol. An object with one of the keys in kindKeys has the shape "NAME KIND".
var shapes = map[string]shape{
	"nothing": {},
	"session": {"sessionId": plain},
	"cancel":  {"requestId": plain},

	// From the editor. It offers the agent no files, no terminal and none of its MCP servers.
	"initialize": {"clientInfo": "program"},
	"open":       {"sessionId": plain, "cwd": plain},
	"prompt":     {"sessionId": plain, "prompt": entire},
	"choose":     {"sessionId": plain, "modeId": plain, "modelId": plain, "configId": plain, "type": plain, "value": plain},
	"permitted":  {"outcome": "outcome"},
	"outcome":    {"outcome": plain, "optionId": plain},

	// From the agent. It offers no way to log in, since one makes the editor start a program.
	"initialized":  {"protocolVersion": plain, "agentInfo": "program", "agentCapabilities": "capabilities"},
	"program":      {"name": prose, "title": prose, "version": prose},
	"capabilities": {"loadSession": plain, "promptCapabilities": "takes", "sessionCapabilities": "can"},
	"takes":        {"image": plain, "audio": plain, "embeddedContext": plain},
	"can":          {"resume": "nothing", "close": "nothing"},
	"opened":       {"sessionId": plain, "modes": "modes", "models": "models", "configOptions": "option"},
	"modes":        {"currentModeId": plain, "availableModes": "choice"},
	"models":       {"currentModelId": plain, "availableModels": "choice"},
	"option":       {"id": plain, "name": prose, "description": prose, "category": plain, "type": plain, "currentValue": plain, "options": "choice"},
	"choice":       {"id": plain, "modelId": plain, "value": plain, "group": plain, "name": prose, "description": prose, "options": "choice"},
	"ended":        {"stopReason": plain},
	"error":        {"code": plain, "message": prose},
	"permission":   {"sessionId": plain, "toolCall": "update tool_call", "options": "answer"},
	"answer":       {"optionId": plain, "name": prose, "kind": plain},
	"notification": {"sessionId": plain, "update": "update"},

	"update user_message_chunk":        chunk,
	"update agent_message_chunk":       chunk,
	"update agent_thought_chunk":       chunk,
	"update tool_call":                 toolCall,
	"update tool_call_update":          toolCall,
	"update plan":                      {"sessionUpdate": plain, "entries": "step"},
	"update available_commands_update": {"sessionUpdate": plain, "availableCommands": "command"},
	"update current_mode_update":       {"sessionUpdate": plain, "currentModeId": plain},
	"update config_option_update":      {"sessionUpdate": plain, "configOptions": "option"},
	"update session_info_update":       {"sessionUpdate": plain, "title": prose},
	"update usage_update":              {"sessionUpdate": plain, "used": plain, "size": plain},
	"step":                             {"content": prose, "priority": plain, "status": plain},
	"command":                          {"name": prose, "description": prose, "input": "hint"},
	"hint":                             {"hint": prose},
	"location":                         {"path": file, "line": plain},
	"output content":                   {"type": plain, "content": block},
	"output diff":                      {"type": plain, "path": file, "oldText": plain, "newText": plain},
}

var (
	chunk    = shape{"sessionUpdate": plain, "content": block}
	toolCall = shape{"sessionUpdate": plain, "toolCallId": plain, "title": prose, "kind": plain, "status": plain, "content": "output", "locations": "location"}
	kindKeys = map[string]string{"update": "sessionUpdate", "output": "type"}
)

// method has the shapes of its parameters and of its result. A notification has no result.
type method struct{ params, result string }

// The methods that pass. Each other one is refused.
var (
	editorsMethods = map[string]method{
		"initialize": {"initialize", "initialized"}, "session/new": {"open", "opened"}, "session/load": {"open", "opened"}, "session/resume": {"open", "opened"},
		"session/prompt": {"prompt", "ended"}, "session/close": {"session", "nothing"}, "session/cancel": {params: "session"}, "$/cancel_request": {params: "cancel"},
		"session/set_mode": {"choose", "nothing"}, "session/set_model": {"choose", "nothing"}, "session/set_config_option": {"choose", "opened"},
	}
	agentsMethods = map[string]method{
		"session/update": {params: "notification"}, "session/request_permission": {"permission", "permitted"}, "$/cancel_request": {params: "cancel"},
	}
)
