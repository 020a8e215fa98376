package modelcall

// openAI also has a few fields that agents send to servers which imitate that API.
var openAI = grammar{
	"*": {"id name role call_id tool_call_id": text, "cache_control prompt_cache_breakpoint": "options"},
	// The type of a group of options chooses no tool.
	"options": {"type model agent_name thought_signature": text, "policy input output voice google": "options"},

	"request": {
		"model models": model, "max_tokens max_completion_tokens max_output_tokens": limit, "n best_of": choices,
		"background": uncounted, "multi_agent": "agents",
		"input": "item" + text, "messages": "message", "tools": "tool", "functions": "function", "tool_choice function_call": "choice",
		"instructions prompt include stop user safety_identifier prompt_cache_key": text, "metadata client_metadata logit_bias": data,
		"text": "output", "response_format": "format", "prediction": "message",
		"access_programs audio background_options context_management conversation image moderation prompt_cache_options": "options",
		"reasoning stream_options thinking usage chat_template_kwargs chat_template_args":                                "options",
		// Nothing keeps this search from opening pages.
		"web_search_options": tool,
	},
	"agents":   {"enabled": uncounted},
	"choice":   {"type": text, "function custom": "options", "tools": "tool", "allowed_tools": "choice"},
	"output":   {"format": "format"},
	"format":   {"type description definition": text, "schema": data, "json_schema grammar": "format"},
	"function": {"description arguments input": text, "parameters": data, "format": "format"},

	"message": {
		"content": "part" + text, "type refusal reasoning reasoning_content reasoning_text": text, "reasoning_details": "thought",
		"tool_calls": "call", "function_call": "function", "audio": "options",
	},
	"call - function custom": {"function custom": "function", "extra_content": "options"},
	"thought":                {"type text summary data signature format": text},

	"item": {"agent caller": "options", "namespace": text, "internal_chat_message_metadata_passthrough": data},
	"item - message agent_message item_reference":                     {"content": "part" + text, "author recipient": text},
	"item reasoning compaction compaction_trigger context_compaction": {"summary content": "part", "encrypted_content": text},
	"item function_call custom_tool_call multi_agent_call":            {"arguments input encrypted_function_args": text},
	"item function_call_output custom_tool_call_output multi_agent_call_output local_shell_call_output apply_patch_call_output": {
		"output": "part" + text,
	},
	"item web_search_call local_shell_call":    {"action": data},
	"item shell_call":                          {"action": data, "environment": "environment"},
	"item shell_call_output":                   {"output": "outcome"},
	"item apply_patch_call":                    {"operation": "patch"},
	"item computer_call":                       {"action actions pending_safety_checks": data},
	"item computer_call_output":                {"output": "part", "acknowledged_safety_checks": data},
	"item tool_search_call":                    {"arguments": data},
	"item tool_search_output additional_tools": {"tools": "tool"},
	"item configuration_update":                {"reasoning": "options", "text": "output"},
	"outcome":                                  {"stdout stderr": text, "outcome": "options"},
	"patch":                                    {"type path diff": text},

	"part text input_text output_text summary_text reasoning_text refusal encrypted_content": {
		"text refusal encrypted_content": text, "annotations logprobs": data,
	},
	"part input_image image_url computer_screenshot": {"image_url": "file" + inline},
	"part input_file file":                           {"file": "file", "filename": text, "file_url": inline, "file_data": contents},
	"part input_audio":                               {"input_audio": "file", "audio_url": inline},
	"file":                                           {"filename": text, "url": inline, "file_data data": contents},

	"tool":                                  {"description allowed_callers": text},
	"tool function custom tool_search":      {"function custom": "function", "parameters output_schema": data, "format": "format"},
	"tool namespace":                        {"tools": "tool"},
	"tool local_shell apply_patch computer": {},
	"tool computer_use_preview":             {"environment": text},
	"tool shell":                            {"environment": "environment" + required},
	"environment local":                     {"skills": "skill"},
	"skill":                                 {"description path": text},
	"tool web_search": {
		"type": search, "external_web_access": off, "filters": "filters", "user_location": "options", "search_context_size search_content_types": text,
	},
	"filters": {"allowed_domains blocked_domains": text},
}
