package modelcall

var gemini = grammar{
	"*": {"id name role": text},
	"options": {
		"includeServerSideToolInvocations allowedFunctionNames excludedPredefinedFunctions excludeDomains":                      text,
		"functionCallingConfig retrievalConfig latLng searchTypes webSearch imageSearch timeRangeFilter dynamicRetrievalConfig": "options",
	},

	"request": {
		"model title": text, "contents content systemInstruction": "content", "tools": "tool", "labels": data,
		"generationConfig": "generation", "toolConfig safetySettings embedContentConfig parameters": "options",
		"generateContentRequest requests": "request", "instances": "instance",
		"cachedContent": tool,
	},
	"instance": {"prompt": text},
	"generation": {
		"maxOutputTokens": limit, "candidateCount": choices, "stopSequences": text, "responseSchema responseJsonSchema": data,
		"thinkingConfig imageConfig": "options", "speechConfig": "speech", "responseFormat": "format",
	},
	"speech": {"voiceConfig prebuiltVoiceConfig multiSpeakerVoiceConfig speakerVoiceConfigs": "speech"},
	"format": {"text audio image": "format", "schema": data},

	"content": {"parts": "part"},
	"part": {
		"text thoughtSignature": text, "partMetadata": data, "inlineData fileData": "file",
		"functionCall functionResponse toolCall toolResponse":                                             "call",
		"mediaResolution videoMetadata audioMetadata speechMetadata documentMetadata spreadsheetMetadata": "options",
	},
	"file": {"data displayName": text, "fileUri": inline},
	"call": {"toolType": text, "args partialArgs response": data, "parts": "part"},

	"tool": {"functionDeclarations": data, "computerUse": "options", "googleSearch googleSearchRetrieval": "options" + search},
}
