#include "apps/report/page.h"

#include <cctype>
#include <cmath>
#include <cstdlib>
#include <map>
#include <set>

#include "apps/report/cost.h"
#include "apps/report/level_table.h"
#include "apps/report/run_record.h"
#include "apps/run/run_state.h"
#include "apps/run/tables.h"
#include "base/text.h"

namespace coppice::app {
namespace {

constexpr const char* kStyle = R"(
body { font: 16px/1.5 system-ui, sans-serif; color: #111; background: #fff; max-width: 1320px;
       margin: 0 auto; padding: 8px 20px 40px; overflow-wrap: anywhere }
h2 { margin-top: 1.6em; border-bottom: 1px solid #ddd }
.note, figcaption a { color: #555; font-size: 14px }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(480px, 100%), 1fr));
         gap: 24px }
figure { margin: 0; break-inside: avoid; overflow-x: auto }
figcaption a { margin-left: .6em }
figure > svg { width: 100%; min-width: 460px; max-width: 640px; height: auto; display: block }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: 2px 12px; text-align: right; border-bottom: 1px solid #eee }
.facts td, .levels tr > :first-child { text-align: left }
.leak { background: #fdece4; border-left: 6px solid #d55e00; padding: 10px 14px; font-weight: 600 }
.match { background: #e6f2fa; font-weight: 600 }
pre { background: #f6f6f6; padding: 10px; white-space: pre-wrap }
summary { cursor: pointer }
)";

constexpr const char* kOnPlots =
    " Bars and bands span one standard deviation each way. Markers that would hide each other are "
    "moved sideways a little, and the CSV files have the exact figures. FLOPs are those of the "
    "convolution and linear weights, for one sample. Against cost, a curve's last level shows its "
    "remaining weights.";
constexpr const char* kOnTable =
    "SD is the standard deviation over the seeds, and cost is in dense epochs. Speed is that of "
    "training, in the level's last epoch, and time is the level's own. A marked row is its "
    "method's sparsest match of level 0.";

std::string element(const char* tag, const std::string& text) {
  return fmt::format("<{}>{}</{}>", tag, escaped(text), tag);
}

std::string row(const char* tag, const std::vector<std::string>& cells, bool is_marked = false) {
  std::string html = is_marked ? "<tr class=\"match\">" : "<tr>";
  for (const std::string& cell : cells) html += element(tag, cell);
  return html + "</tr>\n";
}

std::string download(const std::string& file, const char* type, const char* caption,
                     const std::string& content) {
  std::string address = fmt::format("data:{};charset=utf-8,", type);
  for (const unsigned char byte : content) {
    if (std::isalnum(byte) != 0 || byte == '.' || byte == '-' || byte == '=' || byte == '/') {
      address += static_cast<char>(byte);
    } else {
      address += {'%', "0123456789ABCDEF"[byte / 16], "0123456789ABCDEF"[byte % 16]};
    }
  }
  return fmt::format(R"(<a download="{}" href="{}">{}</a>)", file, address, caption);
}

std::string figure(const Chart& chart) {
  const std::string svg = chart.svg();
  return fmt::format("<figure><figcaption>{}{}{}</figcaption>\n{}</figure>\n",
                     element("b", chart.title),
                     download(chart.file + ".svg", "image/svg+xml", "SVG", svg),
                     download(chart.file + ".csv", "text/csv", "CSV", chart.csv()), svg);
}

std::string level_table(const std::vector<Method>& methods, double within) {
  const LevelTable table = table_of(methods, within);
  std::string html = "<div class=\"wide\"><table class=\"levels\">\n";
  for (size_t i = 0; i < table.rows.size(); ++i) {
    html += row(i == 0 ? "th" : "td", table.rows[i], table.matches.contains(i));
  }
  return html + "</table></div>\n";
}

std::string warnings_of(const RunRecord& run) {
  std::string html;
  const int64_t planned = std::atoi(run.fact("options.levels").c_str()) + int64_t{1};
  if (std::ssize(run.levels) < planned) {
    html += element("li", fmt::format("{} is unfinished: {} of {} levels are done.", run.path,
                                      run.levels.size(), planned));
  }
  std::set<std::string> emptied;
  for (size_t level = 0; level < run.layers.size(); ++level) {
    std::vector<std::string> names;
    for (const LayerResult& layer : run.layers[level]) {
      if (layer.remaining_weights == 0 && emptied.insert(layer.name).second) {
        names.push_back(layer.name);
      }
    }
    if (names.empty()) continue;
    html += element("li", fmt::format("{} has no weight left in {} at level {}.", run.path,
                                      join(names, ", "), level));
  }
  return html;
}

std::string provenance(const RunRecord& run) {
  std::string html = fmt::format("<details>{}<div class=\"wide\"><table class=\"facts\">\n",
                                 element("summary", run.path));
  for (const auto& [name, value] : run.facts) {
    if (!name.starts_with("options.") && !value.empty()) html += row("td", {name, value});
  }
  return fmt::format("{}</table></div>{}</details>\n", html, element("pre", run.recipe));
}

}  // namespace

std::string finding_of(const Method& method, double within) {
  if (method.level_count() <= method.first_level()) return "no level is finished yet.";
  const Metric& metric = method.headline();
  const std::string name = label_of(metric);
  const auto score = [&](int64_t level) {
    const Spread spread = method.score(level);
    return metric_text(metric, spread.count > 0 ? spread.mean : NAN);
  };
  const auto left = [&](int64_t level) { return fmt::format("{:.2f}%", method.remaining(level)); };
  if (method.level_count() == 1)
    return fmt::format("{} {} with {} of the weights.", score(0), name, left(0));
  const std::string rule = fmt::format("within {}{} of level 0 on the {} {}", within,
                                       metric.is_percent ? " points" : "%",
                                       method.has_validation() ? "validation" : "test",
                                       metric.name == "top1" ? "images" : "samples");
  const std::optional<int64_t> level = method.sparsest_match(within);
  if (!level)
    return fmt::format("no pruned level{} is {}. Level 0 has {} {}.",
                       method.first_level() > 1 ? " of its own" : "", rule, score(0), name);
  return fmt::format(
      "level {}, with {} of the weights, is the sparsest {}. Its test {} is {}, against {}.",
      *level, left(*level), rule, name, score(*level), score(0));
}

std::vector<std::string> leaks_of(const std::vector<Method>& methods) {
  std::map<std::string, std::vector<std::string>> paths;
  for (const Method& method : methods) {
    for (const RunRecord& run : method.runs) {
      const int64_t copies = std::atoll(run.fact("data.test_copies").c_str());
      const int64_t images = std::atoll(run.fact("data.test_images").c_str());
      if (copies <= 0) continue;
      paths[fmt::format("{} of the {}", with_commas(copies), with_commas(images))].push_back(
          run.path);
    }
  }
  std::vector<std::string> sentences;
  sentences.reserve(paths.size());
  for (const auto& [count, runs] : paths) {
    sentences.push_back(fmt::format(
        "At least {} test images are copies of training images, so the test scores of {}{} are too "
        "high.",
        count, runs[0], runs.size() > 1 ? fmt::format(" and {} more", runs.size() - 1) : ""));
  }
  return sentences;
}

std::string page_of(const std::vector<Method>& methods, const std::vector<Chart>& charts,
                    double within) {
  const RunRecord& first = methods.at(0).runs.at(0);
  std::set<std::string> models;
  std::string findings;
  std::string warnings;
  std::string origins;
  for (const Method& method : methods) {
    findings += fmt::format("<li>{}: {}</li>\n", element("b", method.name),
                            escaped(finding_of(method, within)));
    for (const RunRecord& run : method.runs) {
      models.insert(run.fact("options.model"));
      warnings += warnings_of(run);
      origins += provenance(run);
    }
    for (const auto& [repeat, counted] : method.repeats) {
      warnings += element(
          "li",
          fmt::format("{} is left out: it has the options and the seed of {}.", repeat, counted));
    }
  }
  std::string leaks;
  for (const std::string& leak : leaks_of(methods)) {
    leaks += fmt::format("<p class=\"leak\">{}</p>\n", escaped(leak));
  }
  std::string figures;
  for (const Chart& chart : charts) figures += figure(chart);
  const std::string title = "Pruning " + join({models.begin(), models.end()}, ", ");
  const auto note = [](const std::string& text) {
    return fmt::format("<p class=\"note\">{}</p>\n", escaped(text));
  };
  return fmt::format(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n{}\n<meta name=\"viewport\" "
      "content=\"width=device-width, initial-scale=1\">\n{}\n<style>{}</style>\n{}\n{}{}<ul>\n{}{}"
      "</ul>\n<h2>Plots</h2>\n{}<div class=\"plots\">\n{}</div>\n<h2>Levels</h2>\n{}{}<h2>How cost "
      "is counted</h2>\n{}\n<h2>Recipes and machines</h2>\n{}</html>\n",
      kPageMark, element("title", title), kStyle, element("h1", title),
      note(fmt::format("First run: {}; {}; Coppice {}.", first.fact("data.description"),
                       first.fact("machine.processor"), first.fact("version"))),
      leaks, findings, warnings, note(basis_of(methods) + kOnPlots), figures,
      level_table(methods, within), note(kOnTable), element("p", kHowCostIsCounted), origins);
}

}  // namespace coppice::app
