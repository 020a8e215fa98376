package modelcall

var anthropic = grammar{
	"*": {"id name role tool_use_id": text, "cache_control": "options"},
	// The type of a group of options chooses no tool.
	"options": {"type user_id token": text, "block_binding": "options"},

	"request": {
		"model": model, "max_tokens": limit, "fallbacks": "fallback" + fallback,
		"messages": "message", "system": "block" + text, "tools": "tool", "stop_sequences anthropic_version anthropic_beta": text,
		"metadata thinking tool_choice diagnostics": "options", "fallback_credit_token": "options" + text,
		"output_config": "output", "output_format": "format", "context_management": "context", "compaction": "edit",
		"safeguards": "safeguard", "mcp_servers container": tool,
	},
	"fallback": {"model": text, "max_tokens": limit, "thinking": "options", "output_config": "output"},
	"output":   {"format": "format", "task_budget": "options"},
	"format":   {"type": text, "schema": data},
	"context":  {"edits": "edit"},
	"edit":     {"type instructions exclude_tools clear_tool_inputs": text, "keep": "options" + text, "trigger clear_at_least": "options"},
	// Claude Code sends this in its auto mode.
	"safeguard dangerous_tool_use": {"classifier_context": data},

	"message":                          {"content": "block" + text, "output_config": "output"},
	"block text":                       {"text": text, "citations": "citation"},
	"block thinking redacted_thinking": {"thinking signature data": text},
	"block image document":             {"source": "source", "title context": text, "citations transformations": "options"},
	"block search_result":              {"source title": text, "content": "block", "citations": "options"},
	"block tool_use server_tool_use":   {"input": data, "caller": "options", "toolset_name": text},
	"block tool_result web_search_tool_result tool_search_tool_result": {"content": "block" + text, "caller": "options", "toolset_name": text},
	"block web_search_result": {"url title encrypted_content page_age": text},
	"block web_search_tool_result_error tool_search_tool_result_error": {"error_code error_message": text},
	"block tool_search_tool_search_result":                             {"tool_references": "block"},
	"block tool_reference":                                             {"tool_name": text},
	"block browser_state":                                              {"tabs state_changes": "tab"},
	"block compaction":                                                 {"content encrypted_content signature": text, "tool_changes": "block"},
	"block tool_addition tool_removal":                                 {"tool": "change"},
	"block fallback":                                                   {"from to": "attempt", "trigger": data},

	"source base64 text file": {"data": text},
	"source content":          {"content": "block" + text},
	"source url":              {"url": inline},
	"citation":                {"type cited_text document_title title url source encrypted_index": text},
	"tab":                     {"type title url path error": text},
	"attempt":                 {"model": text},
	"change tool_reference":   {},
	"change tool_definition":  {"definition": "tool"},

	"tool":          {"allowed_callers": text, "input_examples": data},
	"tool - custom": {"description": text, "input_schema": data},
	"tool bash text_editor computer memory tool_search_tool_bm25 tool_search_tool_regex": {},
	"tool computer_toolset browser_toolset":                                              {"configs": data},
	"tool web_search":                                                                    {"type": search, "allowed_domains blocked_domains": text, "user_location": "options"},
}
