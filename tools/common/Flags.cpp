//===- Flags.cpp - The flag parser of both tools --------------------------===//

#include "tools/common/Flags.h"

#include <algorithm>

namespace atlas::flags {

static std::string takeFirst(std::span<const char *const> &words) {
  return std::exchange(words, words.subspan(1)).front();
}

/// Applies `word`, and takes its value from `rest` if need be.
static void apply(const std::string &word, std::span<const char *const> &rest,
                  std::span<const Flag> table) {
  size_t equals = word.find('=');
  std::string name = word == "-h" ? "--help" : word.substr(0, equals);
  auto flag = std::ranges::find(table, name, &Flag::name);
  if (flag == table.end())
    misuse("unknown flag '", name, "'");

  bool takesValue = !flag->value.empty();
  std::string value;
  if (equals != std::string::npos) {
    if (!takesValue)
      misuse(name, " takes no value");
    value = word.substr(equals + 1);
  } else if (takesValue && !rest.empty() &&
             !std::string_view(rest.front()).starts_with("--")) {
    value = takeFirst(rest);
  }
  if (takesValue && value.empty())
    misuse(name, " needs a value: ", flag->value);
  try {
    flag->action(value);
  } catch (const UsageError &error) {
    misuse(name, ": ", error.what());
  }
}

std::vector<std::string> parse(std::span<const char *const> words,
                               std::span<const Flag> table) {
  std::vector<std::string> others;
  while (!words.empty()) {
    std::string word = takeFirst(words);
    if (word.starts_with('-'))
      apply(word, words, table);
    else
      others.push_back(word);
  }
  return others;
}

std::string describe(std::span<const Flag> table) {
  constexpr size_t helpColumn = 26;
  const std::string newLine = '\n' + std::string(helpColumn, ' ');
  std::string text;
  for (const Flag &flag : table) {
    std::string usage = rt::concat("  ", flag.name, " ", flag.value);
    text += usage;
    text += usage.size() < helpColumn
                ? std::string(helpColumn - usage.size(), ' ')
                : newLine;
    for (char c : flag.help)
      text += c == '\n' ? newLine : std::string(1, c);
    text += '\n';
  }
  return text;
}

} // namespace atlas::flags
