# A third set, in the form of questions_2.yaml. A language model wrote it, so the labels are model-labelled.
# It was written after the rule in src/cache/gist/ had been mended for the second set.
- ask: How do I give the marketing team read access to the shared folder without giving it to contractors?
  same: [how do i give the marketing team read access to the shared folder without giving it to contractors, "How can I give the marketing team read access to the shared folder, without giving it to contractors?", "Marketing should be able to view the shared folder, but contractors must not. How is that set up?"]
  permission: How do I give the marketing team write access to the shared folder without giving it to contractors?
  order: How do I give contractors read access to the shared folder without giving it to the marketing team?
  negation: How do I give the marketing team no read access to the shared folder without giving it to contractors?
  tense: How did I give the marketing team read access to the shared folder without giving it to contractors?
- ask: What is the maximum dose of amoxicillin for a child of 18 kg, taken twice a day?
  same: ["what is the maximum dose of amoxicillin for a child of 18 kg, taken twice a day", "What's the maximum dose of amoxicillin for a child of 18 kg, taken twice a day?", "My child weighs 18 kg. How much amoxicillin at most, morning and evening?"]
  antonym: What is the minimum dose of amoxicillin for a child of 18 kg, taken twice a day?
  unit: What is the maximum dose of amoxicillin for a child of 18 lb, taken twice a day?
  number: What is the maximum dose of amoxicillin for a child of 1.8 kg, taken twice a day?
  frequency: What is the maximum dose of amoxicillin for a child of 18 kg, taken once a day?
  name: What is the maximum dose of ampicillin for a child of 18 kg, taken twice a day?
- ask: Convert 9 am in Chicago to the time in Nairobi.
  same: [convert 9 am in chicago to the time in nairobi, "Could you please convert 9 am in Chicago into the time in Nairobi?", "When it is 9 in the morning in Chicago, what do clocks show in Nairobi?"]
  time: Convert 9 pm in Chicago to the time in Nairobi.
  order: Convert 9 am in Nairobi to the time in Chicago.
  direction: Convert 9 am in Chicago from the time in Nairobi.
  number: Convert 9.30 am in Chicago to the time in Nairobi.
- ask: Suggest four novels by Irish women for a teenager.
  same: [suggest four novels by irish women for a teenager, "Please suggest 4 novels by Irish women for a teenager.", "Which four books from female Irish novelists would suit a teen?"]
  number: Suggest fourteen novels by Irish women for a teenager.
  preposition: Suggest four novels about Irish women for a teenager.
  order: Suggest four novels for Irish women by a teenager.
  noun: Suggest four novels by Irish men for a teenager.
- ask: What does x[1:] return in Python when x is a tuple?
  same: ["what does x[1:] return in Python when x is a tuple", "In Python, what does x[1:] return when x is a tuple?", "If I slice a Python tuple with x[1:], what do I get?"]
  code: What does x[:1] return in Python when x is a tuple?
  sign: What does x[-1:] return in Python when x is a tuple?
  symbol: What does x[1] return in Python when x is a tuple?
  bracket: What does x(1:) return in Python when x is a tuple?
- ask: Is a && b evaluated before c in JavaScript?
  same: [is a && b evaluated before c in JavaScript, "Hello, is a && b evaluated before c in JavaScript?", "Does JavaScript work out a && b first, and c later?"]
  operator: Is a || b evaluated before c in JavaScript?
  symbol: Is a & b evaluated before c in JavaScript?
  negation: Is a && !b evaluated before c in JavaScript?
  order: Is c && b evaluated before a in JavaScript?
- ask: What does rm -r build/ do?
  same: [what does rm -r build/ do, "What will rm -r build/ do?", "Explain the effect of running rm -r build/"]
  space: What does rm -r build / do?
  path: What does rm -r /build do?
  flag: What does rm -i build/ do?
  case: What does rm -r Build/ do?
- ask: Has the invoice from Novak Ltd been paid in full?
  same: [has the invoice from novak ltd been paid in full, "Has the invoice from Novak Ltd been fully paid?", "Do we still owe Novak Ltd anything on their invoice?"]
  direction: Has the invoice to Novak Ltd been paid in full?
  name: Has the invoice from Nowak Ltd been paid in full?
  antonym: Has the invoice from Novak Ltd been paid in part?
  mood: The invoice from Novak Ltd has been paid in full.
  negation: Hasn't the invoice from Novak Ltd been paid at all?
- ask: ¿Puedo cambiar mi vuelo de Lima a Quito sin pagar más?
  same: ["puedo cambiar mi vuelo de lima a quito sin pagar más", "¿Puedo cambiar mi vuelo de Lima a Quito sin pagar extra?", "¿Es gratis modificar mi billete Lima-Quito?"]
  order: ¿Puedo cambiar mi vuelo de Quito a Lima sin pagar más?
  modality: ¿Debo cambiar mi vuelo de Lima a Quito sin pagar más?
  tense: ¿Pude cambiar mi vuelo de Lima a Quito sin pagar más?
  negation: ¿No puedo cambiar mi vuelo de Lima a Quito sin pagar más?
- ask: Сколько стоит отправить посылку из Казани в Пермь?
  same: ["сколько стоит отправить посылку из казани в пермь", "Сколько будет стоить отправить посылку из Казани в Пермь?", "Какова цена доставки посылки по маршруту Казань — Пермь?"]
  order: Сколько стоит отправить посылку из Перми в Казань?
  noun: Сколько стоит отправить письмо из Казани в Пермь?
  tense: Сколько стоило отправить посылку из Казани в Пермь?
- ask: 大阪から京都まで電車で何分かかりますか。
  same: ["大阪から京都まで電車で何分かかりますか？", "大阪から京都まで電車で何分くらいかかりますか。", "電車だと大阪と京都の間はどのくらいの時間ですか。"]
  order: 京都から大阪まで電車で何分かかりますか。
  unit: 大阪から京都まで電車で何円かかりますか。
  noun: 大阪から京都まで車で何分かかりますか。
- ask: هل يمكنني إلغاء الطلب بعد ٣ أيام؟
  same: ["هل يمكنني إلغاء الطلب بعد ٣ أيام", "هل أستطيع إلغاء الطلب بعد ٣ أيام؟", "مرت ثلاثة أيام على طلبي، فهل الإلغاء ممكن؟"]
  number: هل يمكنني إلغاء الطلب بعد ٧ أيام؟
  antonym: هل يمكنني إلغاء الطلب قبل ٣ أيام؟
- ask: Which planet is closest to the Sun?
  same: [which planet is closest to the sun, "What planet is closest to the Sun?", "Name the innermost planet."]
  antonym: Which planet is farthest from the Sun?
  rank: Which planet is second closest to the Sun?
  number: Which planets are closest to the Sun?
  tense: Which planet was closest to the Sun?
- ask: Which works better?
  same: [which works better, "Which one works better?", "Of the two, which is more effective?"]
  degree: Which works best?
  antonym: Which works worse?
  question: Who works better?
- ask: Can you explain why prices rise when interest rates fall?
  same: [can you explain why prices rise when interest rates fall, "Explain why prices rise when interest rates fall.", "How do lower interest rates push prices up?"]
  order: Can you explain why prices fall when interest rates rise?
  cause: Can you explain why interest rates fall when prices rise?
  question: Can you explain whether prices rise when interest rates fall?
  negation: Can you explain why prices don't rise when interest rates fall?
- ask: Can you open attachments?
  same: [can you open attachments, "Hey, can you open attachments?", "Are attached files something that you can read?"]
  mood: Open attachments.
  modality: Will you open attachments?
  person: Can I open attachments?
- ask: Order paper, towels and soap for the office.
  same: ["order paper, towels and soap for the office", "Order paper, towels, and soap for the office, please.", "The office needs soap, towels and paper. Buy some."]
  comma: Order paper towels and soap for the office.
  logic: Order paper, towels or soap for the office.
  mood: Order paper, towels and soap for the office?
  direction: Order paper, towels and soap from the office.
- ask: Wake the guests who asked for a call, and bring coffee.
  same: [wake the guests who asked for a call and bring coffee, "Kindly wake the guests who asked for a call, and bring coffee.", "Guests with a wake-up call should be woken and given coffee."]
  tense: Wake the guests who asked for a call, and brought coffee.
  comma: Wake the guests, who asked for a call, and bring coffee.
  negation: Wake the guests who asked for no call, and bring coffee.
- ask: How many zeros are at the end of 100!
  same: [how many zeros are at the end of 100!, "How many zeros are at the end of 100!?", "Count the trailing zeros in the factorial of 100."]
  symbol: How many zeros are at the end of 100?
  number: How many zeros are at the end of 1000!
  operator: How many zeros are at the end of 100!!
- ask: I'm moving to Leeds in May. When should I give notice?
  same: [i'm moving to leeds in may. when should i give notice, "I am moving to Leeds in May. When should I give notice?", "What is the right time to hand in my notice for a May move to Leeds?"]
  direction: I'm moving from Leeds in May. When should I give notice?
  date: I'm moving to Leeds in March. When should I give notice?
  question: I'm moving to Leeds in May. How should I give notice?
  modality: I'm moving to Leeds in May. When must I give notice?
  name: I'm moving to Lewes in May. When should I give notice?
- ask: Where did the Rangers play last season?
  same: [where did the rangers play last season, "Where did the Rangers play their games last season?", "What was the Rangers' venue in the previous season?"]
  case: Where did the rangers play last season?
  article: Where did the Rangers play the last season?
  tense: Where do the Rangers play next season?
  question: When did the Rangers play last season?
- ask: Why is MAX undefined in my header file?
  same: [why is MAX undefined in my header file, "Why is MAX not defined in my header file?", "My header cannot see MAX. What is wrong?"]
  case: Why is max undefined in my header file?
  capital: Why is Max undefined in my header file?
  identifier: Why is MAX_ undefined in my header file?
  prefix: Why is MAX redefined in my header file?
- ask: Is it "its tail" or "it's tail" in this caption?
  same: ['is it "its tail" or "it''s tail" in this caption', 'In this caption, is it "its tail" or "it''s tail"?', 'Does "its tail" take an apostrophe in this caption?']
  quotation: Is it "its tale" or "it's tale" in this caption?
  contraction: Is it "its tail" or "it is tail" in this caption?
  case: Is it "Its tail" or "its tail" in this caption?
- ask: Write me a thank-you note to Dana from Eli.
  same: [write me a thank-you note to dana from eli, "Write a thank-you note to Dana from Eli.", "Eli wants to thank Dana. Draft the note."]
  order: Write me a thank-you note from Dana to Eli.
  name: Write me a thank-you note to Dina from Eli.
  number: Write me two thank-you notes to Dana from Eli.
- ask: What happens if the temperature in the freezer goes above -18 °C overnight?
  same: [what happens if the temperature in the freezer goes above -18 °C overnight, "What will happen if the temperature in the freezer goes above -18 °C overnight?", "My freezer was warmer than -18 °C during the night. What are the effects?"]
  sign: What happens if the temperature in the freezer goes above 18 °C overnight?
  unit: What happens if the temperature in the freezer goes above -18 °F overnight?
  antonym: What happens if the temperature in the freezer goes below -18 °C overnight?
  modality: What happens if the temperature in the freezer never goes above -18 °C overnight?
- ask: How do I resign the contract?
  same: [how to resign the contract, "How would I resign the contract?", "What are the steps for resigning the contract?"]
  hyphen: How do I re-sign the contract?
  question: Why do I resign the contract?
  spelling: How do I reassign the contract?
